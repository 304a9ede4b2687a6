//! A small file that holds one checksummed value, and is overwritten in place.

use crate::{BLOCK, Result};
use nvstore_emulator::{File, Storage};
use nvstore_engine_core::checksum;
use serde::Serialize;
use serde::de::DeserializeOwned;

const MAGIC: [u8; 8] = *b"NVTIERS\x01";

/// Room for the frame, and for the fields that any value has.
const OVERHEAD: usize = 128;

pub struct Sealed(File);

impl Sealed {
    /// Nothing if the file is missing, torn or damaged.
    pub fn read<T: DeserializeOwned>(storage: &Storage, name: &str) -> Result<Option<T>> {
        if !storage.exists(name)? {
            return Ok(None);
        }
        let file = storage.open_file(name)?;
        let mut bytes = vec![0; file.len() as usize];
        file.read(0, &mut bytes)?;
        let frame = postcard::from_bytes::<([u8; 8], [u8; 8], &[u8])>(&bytes).ok();
        let sound = frame
            .filter(|&(magic, sum, body)| magic == MAGIC && sum == checksum(body, 0).to_le_bytes());
        Ok(sound.and_then(|(.., body)| postcard::from_bytes(body).ok()))
    }

    /// Makes it if it is missing.
    pub fn open(storage: &Storage, name: &str) -> Result<Self> {
        let file = if storage.exists(name)? {
            storage.open_file(name)
        } else {
            storage.create_file(name)
        }?;
        storage.sync_names().map(|()| Self(file))
    }

    pub fn reserve(&mut self, bytes: usize) -> Result<()> {
        let len = ((bytes + OVERHEAD) as u64).next_multiple_of(BLOCK);
        if len > self.0.len() { self.0.resize(len) } else { Ok(()) }
    }

    pub fn write(&mut self, value: &impl Serialize) -> Result<()> {
        let body = postcard::to_allocvec(value).expect("it is plain data");
        let frame = (MAGIC, checksum(&body, 0).to_le_bytes(), &body[..]);
        self.0.write(0, &postcard::to_allocvec(&frame).expect("it is plain data"))?;
        self.sync()
    }

    pub fn sync(&mut self) -> Result<()> {
        self.0.sync()
    }
}
