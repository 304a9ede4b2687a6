//! The fixed places at the start of a pool.

use crate::checksum;
use nvstore_emulator::{Error, Region, Result, SECTOR};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// The line that names the last record known to be durable.
pub const WITNESS: u64 = 64;
pub const ROOT: u64 = 128;
pub const CLASS_TABLE: u64 = 256;
pub const LOG: u64 = 1024;

const MAGIC: [u8; 8] = *b"nvs-pool";
const VERSION: u32 = 3;

/// The sizes that a pool is created with and keeps.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Geometry {
    /// Bytes in a chunk of small blocks: a power of two from 2 KiB to 1 MiB.
    pub chunk_size: usize,
    /// Bytes in the log: a multiple of 2 KiB from 4 KiB to 64 MiB.
    pub log_size: usize,
}

impl Geometry {
    pub(crate) fn validate(self) -> Result<Self> {
        let Self { chunk_size, log_size } = self;
        if !chunk_size.is_power_of_two() || !(2 << 10..=1 << 20).contains(&chunk_size) {
            let choices = "a power of two from 2 KiB to 1 MiB";
            return Err(Error::Invalid(format!("the chunk size is {chunk_size}; use {choices}")));
        }
        if !log_size.is_multiple_of(4 * SECTOR) || !(4 << 10..=64 << 20).contains(&log_size) {
            let choices = "a multiple of 2 KiB from 4 KiB to 64 MiB";
            return Err(Error::Invalid(format!("the log size is {log_size}; use {choices}")));
        }
        Ok(self)
    }

    pub(crate) fn heap_start(self) -> u64 {
        (LOG + self.log_size as u64).next_multiple_of(self.chunk_size as u64)
    }
}

/// What a pool's superblock says.
#[derive(Debug, Clone, Copy)]
pub struct Format {
    pub geometry: Geometry,
    pub salt: u64,
    pub version: u32,
}

impl Format {
    pub fn newest(geometry: Geometry, salt: u64) -> Self {
        Self { geometry, salt, version: VERSION }
    }

    /// Whether the log may hold chained records.
    pub fn has_chains(self) -> bool {
        self.version >= 2
    }

    /// Whether small blocks have short headers and finer classes.
    pub fn is_dense(self) -> bool {
        self.version >= 3
    }
}

/// The first line of a pool. It never changes.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Superblock {
    magic: [u8; 8],
    version: U32,
    chunk_size: U32,
    log_size: U32,
    owner: [u8; 20],
    salt: U64,
    reserved: U64,
    checksum: U64,
}

const _: () = assert!(size_of::<Superblock>() as u64 == WITNESS);

impl Superblock {
    pub fn new(owner: &str, Format { geometry, salt, version }: Format) -> Self {
        let mut superblock = Self {
            magic: MAGIC,
            version: version.into(),
            chunk_size: (geometry.chunk_size as u32).into(),
            log_size: (geometry.log_size as u32).into(),
            owner: padded(owner),
            salt: salt.into(),
            reserved: U64::ZERO,
            checksum: U64::ZERO,
        };
        superblock.checksum = superblock.expected_checksum().into();
        superblock
    }

    /// The format of the pool in `region`, which `owner` must have made.
    pub fn load(region: &Region, owner: &str) -> Result<Format> {
        let superblock = Self::ref_from_bytes(region.read(0, size_of::<Self>())?)
            .ok()
            .filter(|found| found.magic == MAGIC && found.checksum == found.expected_checksum())
            .ok_or_else(|| Error::corrupt("the pool's first line fails its checksum"))?;
        if !(1..=VERSION).contains(&superblock.version.get()) {
            return Err(Error::Unsupported(format!("pool format version {}", superblock.version)));
        }
        if superblock.owner != padded(owner) {
            let found = String::from_utf8_lossy(&superblock.owner);
            let found = found.trim_end_matches('\0');
            return Err(Error::Invalid(format!("the pool belongs to {found}, not to {owner}")));
        }
        let geometry = Geometry {
            chunk_size: superblock.chunk_size.get() as usize,
            log_size: superblock.log_size.get() as usize,
        };
        let geometry = geometry.validate().map_err(Error::corrupt)?;
        Ok(Format { geometry, salt: superblock.salt.get(), version: superblock.version.get() })
    }

    fn expected_checksum(&self) -> u64 {
        checksum(&self.as_bytes()[..std::mem::offset_of!(Self, checksum)], 0)
    }
}

fn padded(owner: &str) -> [u8; 20] {
    std::array::from_fn(|at| owner.as_bytes().get(at).copied().unwrap_or(0))
}
