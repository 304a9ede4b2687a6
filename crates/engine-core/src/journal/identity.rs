//! What says which file this is: its number, its name, and the stamp on its bytes.

use crate::{Error, Result, checksum};
use std::mem::offset_of;
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

const VERSION: u64 = 1;

/// The first bytes of a file, which say what kind it is.
pub type Magic = [u8; 8];

/// The number of a log segment or data file. Later files have higher numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileId(pub u64);

impl FileId {
    pub(super) fn segment_name(self) -> String {
        format!("{:06}.wal", self.0)
    }

    pub(super) fn data_name(self) -> String {
        format!("{:06}.dat", self.0)
    }

    /// Whether a journal could have made a segment or data file of this name.
    pub(super) fn is_name(name: &str) -> bool {
        let id = name.split_once('.').and_then(|(number, _)| number.parse().ok()).map(Self);
        id.is_some_and(|id| name == id.segment_name() || name == id.data_name())
    }
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Preamble {
    magic: Magic,
    version: U64,
    checksum: U64,
}

/// Bytes in the magic, format version and checksum that a file starts with.
pub const PREAMBLE: usize = size_of::<Preamble>();

const _: () = assert!(PREAMBLE == 24);

/// Ties checksums to one file of one store.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stamp(u64);

impl Stamp {
    /// That of the manifest, which is read before the salt is known.
    pub const UNSALTED: Self = Self(0);

    pub(super) fn new(salt: u64, file: FileId) -> Self {
        Self(checksum(&file.0.to_le_bytes(), salt))
    }

    /// The checksum of `bytes` when they are at `offset` in this file.
    #[inline]
    pub fn checksum(self, bytes: &[u8], offset: u64) -> u64 {
        checksum(bytes, self.0.wrapping_add(offset))
    }

    /// The bytes that this file starts with.
    pub fn preamble(self, magic: Magic) -> [u8; PREAMBLE] {
        self.preamble_of(magic, VERSION)
    }

    /// The same, for a kind of file that has versions of its own.
    pub fn preamble_of(self, magic: Magic, version: u64) -> [u8; PREAMBLE] {
        let mut preamble = Preamble { magic, version: version.into(), checksum: U64::ZERO };
        preamble.checksum = self.preamble_checksum(&preamble).into();
        zerocopy::transmute!(preamble)
    }

    /// Verifies the start of the file called `name`. The checksum is tested first, so that damage
    /// is never mistaken for a later version.
    pub fn verify_preamble(self, bytes: &[u8], magic: Magic, name: &str) -> Result<()> {
        self.verify_preamble_of(bytes, magic, VERSION, name)
    }

    /// The same, for any version up to `newest`.
    pub fn verify_preamble_of(
        self,
        bytes: &[u8],
        magic: Magic,
        newest: u64,
        name: &str,
    ) -> Result<()> {
        let found = Preamble::ref_from_prefix(bytes).ok().map(|(found, _)| found);
        match found.filter(|found| found.checksum == self.preamble_checksum(found)) {
            None => Err(Error::corrupt(format_args!("the start of {name} fails its checksum"))),
            Some(found) if found.magic != magic => Err(Error::Invalid(format!(
                "{name} belongs to another engine: it is marked \"{}\", not \"{}\"",
                found.magic.escape_ascii(),
                magic.escape_ascii()
            ))),
            Some(found) if !(1..=newest).contains(&found.version.get()) => {
                Err(Error::Unsupported(format!("format version {} of {name}", found.version)))
            }
            Some(_) => Ok(()),
        }
    }

    fn preamble_checksum(self, preamble: &Preamble) -> u64 {
        self.checksum(&preamble.as_bytes()[..offset_of!(Preamble, checksum)], 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_version_is_unsupported_but_a_damaged_one_is_corrupt() {
        let (stamp, magic) = (Stamp::new(7, FileId(1)), *b"nvs-test");
        let mut later = Preamble { magic, version: 2.into(), checksum: U64::ZERO };
        let verify = |preamble: &Preamble| stamp.verify_preamble(preamble.as_bytes(), magic, "f");
        assert!(matches!(verify(&later), Err(Error::Corrupt(_))));
        later.checksum = stamp.preamble_checksum(&later).into();
        assert!(matches!(verify(&later), Err(Error::Unsupported(_))));
    }
}
