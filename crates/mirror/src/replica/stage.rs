//! A copy that is kept aside until it is whole, so that a node never trades a usable state for
//! half of a newer one.

use nvstore_emulator::{Error, File, Result, Storage};
use nvstore_engine_core::checksum;
use nvstore_net::MAX_FRAME;
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, Unaligned};

const NAME: &str = "stage";

/// Followed by a body. An empty one ends the file.
#[derive(FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
struct Header {
    checksum: U64,
    len: U64,
}

const HEADER: u64 = size_of::<Header>() as u64;

pub struct Stage(File);

impl Stage {
    pub fn create(storage: &Storage) -> Result<Self> {
        storage.create_file(NAME).map(Self)
    }

    pub fn append(&mut self, body: &[u8]) -> Result<()> {
        let (at, len) = (self.0.len(), body.len() as u64);
        self.0.write(
            at,
            Header { checksum: checksum(body, at).into(), len: len.into() }.as_bytes(),
        )?;
        self.0.write(at + HEADER, body)
    }

    pub fn finish(mut self, storage: &Storage) -> Result<()> {
        self.append(&[])?;
        // These order the whole copy before the head that commits it.
        self.0.sync()?;
        storage.sync_names()
    }

    pub fn replay(storage: &Storage, mut apply: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let (file, mut header, mut body) =
            (storage.open_file(NAME)?, Header::new_zeroed(), Vec::new());
        let mut at = 0;
        loop {
            file.read(at, header.as_mut_bytes())?;
            body.resize(MAX_FRAME.min(header.len.get() as usize), 0);
            file.read(at + HEADER, &mut body)?;
            if header.checksum != checksum(&body, at) {
                return Err(Error::corrupt("the node's staged copy fails its checksum"));
            } else if body.is_empty() {
                return Ok(());
            }
            apply(&body)?;
            at += HEADER + body.len() as u64;
        }
    }

    pub fn remove(storage: &Storage) -> Result<()> {
        if storage.exists(NAME)? { storage.remove(NAME) } else { Ok(()) }
    }
}
