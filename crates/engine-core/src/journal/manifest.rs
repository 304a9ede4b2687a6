//! The file that says which other files make up the store.

use super::identity::{FileId, Magic, PREAMBLE, Stamp};
use crate::{Error, Result};
use nvstore_emulator::Storage;
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

pub const NAME: &str = "manifest";
pub const DRAFT_NAME: &str = "manifest.new";

/// No manifest is this long, so a file that is need not be read to be refused.
const MAX_LEN: u64 = 1 << 28;

/// Followed by the segments, the data files, the payload and a checksum of everything before.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Header {
    preamble: [u8; PREAMBLE],
    salt: U64,
    next_id: U64,
    segments: U64,
    files: U64,
}

/// What is known to be durable in a segment. Finding less is damage, never a torn write.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned,
)]
#[repr(C)]
pub struct Seal {
    pub id: U64,
    /// Where its records end.
    pub end: U64,
    /// The length of its file.
    pub len: U64,
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned,
)]
#[repr(C)]
pub struct Listing {
    pub id: U64,
    pub len: U64,
}

const _: () = assert!(size_of::<Header>() == 56);
const _: () = assert!(size_of::<Seal>() == 24 && size_of::<Listing>() == 16);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Manifest {
    pub magic: Magic,
    pub salt: u64,
    pub next_id: FileId,
    /// Oldest first. Only the last can hold records past its seal.
    pub segments: Vec<Seal>,
    pub files: Vec<Listing>,
    pub payload: Vec<u8>,
}

impl Manifest {
    pub fn empty(magic: Magic, salt: u64) -> Self {
        Self { magic, salt, next_id: FileId(1), segments: vec![], files: vec![], payload: vec![] }
    }

    pub fn read(storage: &Storage, magic: Magic) -> Result<Self> {
        let file = storage.open_file(NAME)?;
        let mut bytes = vec![0; if file.len() < MAX_LEN { file.len() as usize } else { 0 }];
        file.read(0, &mut bytes)?;
        Stamp::UNSALTED.verify_preamble(&bytes, magic, file.name())?;
        Self::decode(&bytes, magic)
            .ok_or_else(|| Error::corrupt(format_args!("{} fails its checksum", file.name())))
    }

    fn decode(bytes: &[u8], magic: Magic) -> Option<Self> {
        let (body, checksum) = U64::read_from_suffix(bytes).ok()?;
        let (header, rest) = Header::ref_from_prefix(body).ok()?;
        let count = |count: U64| usize::try_from(count.get()).ok();
        let (segments, rest) =
            <[Seal]>::ref_from_prefix_with_elems(rest, count(header.segments)?).ok()?;
        let (files, payload) =
            <[Listing]>::ref_from_prefix_with_elems(rest, count(header.files)?).ok()?;
        (checksum == Stamp::UNSALTED.checksum(body, 0)).then(|| Self {
            magic,
            salt: header.salt.get(),
            next_id: FileId(header.next_id.get()),
            segments: segments.to_vec(),
            files: files.to_vec(),
            payload: payload.to_vec(),
        })
    }

    /// Writes this manifest durably under [`DRAFT_NAME`].
    pub fn write_draft(&self, storage: &Storage) -> Result<()> {
        let header = Header {
            preamble: Stamp::UNSALTED.preamble(self.magic),
            salt: self.salt.into(),
            next_id: self.next_id.0.into(),
            segments: (self.segments.len() as u64).into(),
            files: (self.files.len() as u64).into(),
        };
        let mut bytes =
            [header.as_bytes(), self.segments.as_bytes(), self.files.as_bytes(), &self.payload]
                .concat();
        bytes.extend(Stamp::UNSALTED.checksum(&bytes, 0).to_le_bytes());
        let mut file = storage.create_file(DRAFT_NAME)?;
        file.write(0, &bytes)?;
        // Orders the contents before the rename that makes them the manifest.
        file.sync()
    }

    /// The names of the segments and data files.
    pub fn names(&self) -> std::collections::BTreeSet<String> {
        let segments = self.segments.iter().map(|seal| FileId(seal.id.get()).segment_name());
        segments.chain(self.files.iter().map(|file| FileId(file.id.get()).data_name())).collect()
    }

    pub fn stamp(&self, id: FileId) -> Stamp {
        Stamp::new(self.salt, id)
    }
}
