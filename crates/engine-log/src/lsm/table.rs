//! An SSTable: an immutable file of sorted records.
//!
//! Data blocks are grouped in sections, each followed by its own Bloom filter and block index.
//! Those go through the cache like the data, so only the summary, with one key per section, stays
//! in memory.

use super::block::{self, Block};
use super::cache::Cache;
use crate::bloom::KeyHash;
use nvstore_emulator::LINE;
use nvstore_engine_core::journal::{DataFile, Magic, PREAMBLE, SealedFile};
use nvstore_engine_core::{Error, Record, RecordKind, Result};
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

pub const MAGIC: Magic = *b"nvs-sst\0";
pub const CHECKSUM: usize = size_of::<U64>();

/// A piece of the file, which its checksum follows.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Extent {
    pub offset: U64,
    pub len: U32,
}

impl Extent {
    /// Where the next piece starts.
    pub fn end(self) -> u64 {
        self.offset.get().saturating_add(u64::from(self.len.get()) + CHECKSUM as u64)
    }
}

/// What the summary holds under the last key of each section.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Section {
    pub filter: Extent,
    pub index: Extent,
}

#[derive(
    Clone, Copy, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned,
)]
#[repr(C)]
pub struct Counts {
    pub values: U64,
    pub tombstones: U64,
    /// In filters and indexes.
    pub index_bytes: U64,
}

impl Counts {
    pub fn add(&mut self, kind: RecordKind) {
        self.values += u64::from(kind == RecordKind::Value);
        self.tombstones += u64::from(kind == RecordKind::Tombstone);
    }
}

/// Followed by the smallest key, and then by the block of sections.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct SummaryHeader {
    pub counts: Counts,
    pub smallest_len: U16,
}

const _: () = assert!(size_of::<Extent>() == 12 && size_of::<Section>() == 24);
const _: () = assert!(size_of::<SummaryHeader>() == 26);

pub struct Table {
    pub data: SealedFile,
    pub summary: Extent,
    pub counts: Counts,
    pub smallest: Vec<u8>,
    pub largest: Vec<u8>,
    sections: Vec<u8>,
}

impl Table {
    /// Opens a table whose last piece, the summary, has `summary_len` bytes.
    pub fn open(data: DataFile, summary_len: U32) -> Result<Self> {
        let data = data.seal();
        verify_preamble(&data)?;
        let offset = data.len.saturating_sub(u64::from(summary_len.get()) + CHECKSUM as u64);
        let (summary, mut bytes) = (Extent { offset: offset.into(), len: summary_len }, Vec::new());
        read(&data, summary, &mut bytes)?;
        let malformed = || Error::corrupt(format_args!("{} is malformed", data.name));
        let (header, rest) = SummaryHeader::ref_from_prefix(&bytes).map_err(|_| malformed())?;
        let (smallest, sections) =
            rest.split_at_checked(header.smallest_len.get().into()).ok_or_else(malformed)?;
        let block = Block::over(sections)?;
        let largest = block.record(block.count.checked_sub(1).ok_or_else(malformed)?)?.key.into();
        let (smallest, sections) = (smallest.into(), sections.into());
        Ok(Self { data, summary, counts: header.counts, smallest, largest, sections })
    }

    /// Bytes in the file.
    pub fn len(&self) -> u64 {
        self.data.len
    }

    /// The [`Section`]s, each under its last key.
    #[inline]
    pub fn sections(&self) -> Result<Block<'_>> {
        Block::over(&self.sections)
    }

    /// Replaces `into` with a piece of the file, verified.
    pub fn read(&self, extent: Extent, into: &mut Vec<u8>) -> Result<()> {
        read(&self.data, extent, into)
    }

    /// Lends the record with this key to `found`, if there is one.
    #[inline]
    pub fn get<T>(
        &self,
        cache: &Cache,
        key: &[u8],
        hash: KeyHash,
        found: impl FnOnce(Record) -> Result<T>,
    ) -> Result<Option<T>> {
        if key < &self.smallest[..] || key > &self.largest[..] {
            return Ok(None);
        }
        let Section { filter, index } = self.sections()?.child(key)?;
        let line = hash.line_offset(filter.len.get() as usize);
        if !cache.with(self, filter, |bytes| Ok(hash.may_be_in(bytes.get(line..line + LINE)?)))? {
            return Ok(None);
        }
        let data = cache.with(self, index, |bytes| Block::new(bytes)?.child(key))?;
        cache.with(self, data, |bytes| {
            let block = Block::new(bytes)?;
            let (position, is_match) = block.search(key)?;
            is_match.then(|| found(block.record(position)?)).transpose()
        })
    }

    /// Verifies, from the file, that its pieces tile it, that keys ascend, and that the filters,
    /// indexes and summary agree with the records.
    pub fn check(&self) -> Result<()> {
        verify_preamble(&self.data)?;
        let ensure = |holds: bool, what: &str| match holds {
            true => Ok(()),
            false => Err(Error::corrupt(format_args!("{}: {what}", self.data.name))),
        };
        let mut end = PREAMBLE as u64;
        let mut claim = |extent: Extent| {
            ensure(extent.offset == std::mem::replace(&mut end, extent.end()), "a piece is astray")
        };
        let (mut filter, mut index, mut data) = Default::default();
        let (mut counts, mut last) = (Counts::default(), None::<Vec<u8>>);
        for section in self.sections()?.records() {
            let section = section?;
            let extents: Section = block::parse(section.value)?;
            self.read(extents.filter, &mut filter)?;
            self.read(extents.index, &mut index)?;
            for child in Block::over(&index)?.records() {
                let child = child?;
                let extent = block::parse(child.value)?;
                claim(extent)?;
                self.read(extent, &mut data)?;
                for record in Block::over(&data)?.records() {
                    let Record { kind, key, .. } = record?;
                    let ascends = last.as_deref().map_or(key == self.smallest, |last| last < key);
                    ensure(ascends, "keys are out of order")?;
                    ensure(KeyHash::of(key).may_be_in(&filter), "a filter lacks a key")?;
                    key.clone_into(last.get_or_insert_default());
                    counts.add(kind);
                }
                ensure(last.as_deref() == Some(child.key), "an index has a wrong key")?;
            }
            ensure(last.as_deref() == Some(section.key), "the summary has a wrong key")?;
            claim(extents.filter).and_then(|()| claim(extents.index))?;
            counts.index_bytes += extents.index.end() - extents.filter.offset.get();
        }
        claim(self.summary).and_then(|()| self.read(self.summary, &mut data))?;
        ensure(counts == self.counts, "the summary has wrong counts")
    }
}

fn verify_preamble(data: &SealedFile) -> Result<()> {
    let mut preamble = [0; PREAMBLE];
    data.read(0, &mut preamble)?;
    data.stamp.verify_preamble(&preamble, MAGIC, &data.name)
}

fn read(data: &SealedFile, extent: Extent, into: &mut Vec<u8>) -> Result<()> {
    let (offset, len) = (extent.offset.get(), extent.len.get() as usize);
    if extent.end() <= data.len {
        into.resize(len + CHECKSUM, 0);
        data.read(offset, into)?;
        let stored: U64 = block::parse(&into[len..])?;
        into.truncate(len);
        if stored == data.stamp.checksum(into, offset) {
            return Ok(());
        }
    }
    let name = &data.name;
    Err(Error::corrupt(format_args!("the block at byte {offset} of {name} fails its checksum")))
}
