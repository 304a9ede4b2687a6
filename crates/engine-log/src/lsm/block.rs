//! A sorted run of records that can be searched in place: the data, index and summary of a table.
//!
//! The records come first, then the offset of each, then the offset at which they end.

use nvstore_emulator::Region;
use nvstore_engine_core::{Error, Record, RecordKind, Result};
use std::ops::Range;
use zerocopy::little_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// Followed by the key, and then by the value up to the next record.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct RecordHeader {
    kind: u8,
    key_len: U16,
}

const HEADER: usize = size_of::<RecordHeader>();
const OFFSET: usize = size_of::<U32>();

const MOST_PREFETCHED: usize = 5 << 10;

const _: () = assert!(HEADER == 3);

fn malformed() -> Error {
    Error::corrupt("a block of an SSTable is malformed")
}

/// Reads a `T` that fills `bytes`.
#[inline]
pub fn parse<T: FromBytes>(bytes: &[u8]) -> Result<T> {
    T::read_from_bytes(bytes).map_err(|_| malformed())
}

/// Verified bytes. Those in the cache are borrowed piece by piece, so that the device model
/// counts only the lines that a search touches.
#[derive(Clone, Copy)]
pub enum Bytes<'a> {
    Loose(&'a [u8]),
    Cached { region: &'a Region, offset: u64, len: usize },
}

impl<'a> Bytes<'a> {
    #[inline]
    pub fn len(self) -> usize {
        match self {
            Self::Loose(bytes) => bytes.len(),
            Self::Cached { len, .. } => len,
        }
    }

    #[inline]
    pub fn get(self, range: Range<usize>) -> Result<&'a [u8]> {
        match self {
            _ if range.start > range.end || range.end > self.len() => Err(malformed()),
            Self::Loose(bytes) => Ok(&bytes[range]),
            Self::Cached { region, offset, .. } => {
                region.read(offset + range.start as u64, range.len())
            }
        }
    }

    /// Asks for the lines of a block at once. A search would wait for one after the other.
    #[inline]
    fn prefetch(self) {
        if let Self::Cached { region, offset, len } = self {
            let fetched = len.min(MOST_PREFETCHED);
            region.prefetch(offset + (len - fetched) as u64, fetched);
        }
    }

    #[inline]
    fn value_at<T: FromBytes>(self, start: usize) -> Result<T> {
        parse(self.get(start..start.saturating_add(size_of::<T>()))?)
    }
}

/// Where a record is in its block.
#[derive(Clone)]
pub struct Place {
    pub kind: RecordKind,
    pub key: Range<usize>,
    pub value: Range<usize>,
}

#[derive(Clone, Copy)]
pub struct Block<'a> {
    bytes: Bytes<'a>,
    offsets: usize,
    pub count: usize,
}

impl<'a> Block<'a> {
    #[inline]
    pub fn new(bytes: Bytes<'a>) -> Result<Self> {
        bytes.prefetch();
        let last = bytes.len().checked_sub(OFFSET).ok_or_else(malformed)?;
        let offsets = bytes.value_at::<U32>(last)?.get() as usize;
        let count = last.checked_sub(offsets).ok_or_else(malformed)? / OFFSET;
        Ok(Self { bytes, offsets, count })
    }

    #[inline]
    pub fn over(bytes: &'a [u8]) -> Result<Self> {
        Self::new(Bytes::Loose(bytes))
    }

    #[inline]
    pub fn place(&self, position: usize) -> Result<Place> {
        let bounds: [U32; 2] = self.bytes.value_at(self.offsets + position * OFFSET)?;
        let [start, end] = bounds.map(|offset| offset.get() as usize);
        let header: RecordHeader = self.bytes.value_at(start)?;
        let key = start + HEADER..start + HEADER + usize::from(header.key_len.get());
        let kinds = [RecordKind::Value, RecordKind::Tombstone, RecordKind::Delta];
        match kinds.into_iter().find(|&kind| kind as u8 == header.kind) {
            Some(kind) if key.end <= end && end <= self.offsets => {
                Ok(Place { kind, value: key.end..end, key })
            }
            _ => Err(malformed()),
        }
    }

    #[inline]
    pub fn record(&self, position: usize) -> Result<Record<'a>> {
        let Place { kind, key, value } = self.place(position)?;
        Ok(Record { kind, key: self.bytes.get(key)?, value: self.bytes.get(value)? })
    }

    pub fn records(self) -> impl Iterator<Item = Result<Record<'a>>> {
        (0..self.count).map(move |position| self.record(position))
    }

    /// The position of the first record whose key is not below `key`, and whether it is `key`.
    #[inline]
    pub fn search(&self, key: &[u8]) -> Result<(usize, bool)> {
        let (mut low, mut high) = (0, self.count);
        while low < high {
            let middle = low.midpoint(high);
            match self.bytes.get(self.place(middle)?.key)?.cmp(key) {
                std::cmp::Ordering::Less => low = middle + 1,
                std::cmp::Ordering::Equal => return Ok((middle, true)),
                std::cmp::Ordering::Greater => high = middle,
            }
        }
        Ok((low, false))
    }

    /// In a block of last keys, the value that points to where `key` would be.
    #[inline]
    pub fn child<T: FromBytes>(&self, key: &[u8]) -> Result<T> {
        parse(self.record(self.search(key)?.0)?.value)
    }
}

/// Appends a block's records to a buffer, and remembers where they start.
#[derive(Default)]
pub struct BlockWriter {
    offsets: Vec<U32>,
    records_len: usize,
}

impl BlockWriter {
    pub fn count(&self) -> usize {
        self.offsets.len()
    }

    /// Bytes in the block if it were finished now.
    pub fn len(&self) -> usize {
        self.records_len + (self.count() + 1) * OFFSET
    }

    /// Bytes that `record` adds to a block.
    pub fn cost(record: Record) -> usize {
        HEADER + record.key.len() + record.value.len() + OFFSET
    }

    #[inline]
    pub fn push(&mut self, record: Record, out: &mut Vec<u8>) {
        let key_len = U16::new(record.key.len() as u16);
        let header = RecordHeader { kind: record.kind as u8, key_len };
        self.offsets.push(U32::new(self.records_len as u32));
        self.records_len += Self::cost(record) - OFFSET;
        for part in [header.as_bytes(), record.key, record.value] {
            out.extend_from_slice(part);
        }
    }

    /// Completes the block at the end of `out`, returns its length, and starts another.
    pub fn finish(&mut self, out: &mut Vec<u8>) -> usize {
        let len = self.len();
        self.offsets.push(U32::new(std::mem::take(&mut self.records_len) as u32));
        out.extend_from_slice(self.offsets.as_bytes());
        self.offsets.clear();
        len
    }
}
