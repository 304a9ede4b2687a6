//! A hash table in a dataset, which every node can write.
//!
//! A bucket is a page, so most calls touch one: a read of a cached page sends no message, and a write
//! goes to one owner. A full bucket points to another page. Zeros are an empty table.

use crate::{Dataset, Error, Memory, Mode, Pointer, Result, retry};
use std::ops::Range;
use zerocopy::little_endian::U16;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The first page holds the number of overflow pages in use. This share of the rest are buckets.
const BUCKETS_IN_FOUR: usize = 3;

/// Followed by `used` bytes of records.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Bucket {
    next: Pointer<Bucket>,
    used: u64,
}

/// Followed by the key and the value.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Lengths {
    key: U16,
    value: U16,
}

const BUCKET: usize = size_of::<Bucket>();
const LENGTHS: usize = size_of::<Lengths>();

/// An unordered key-value store. Each call is a serializable transaction, retried on conflict.
pub struct KeyValue {
    data: Dataset,
    layout: Layout,
}

#[derive(Clone, Copy)]
struct Layout {
    page: usize,
    buckets: usize,
    pages: usize,
}

/// A record's bucket, and its bytes and those of its value, as offsets in the dataset.
struct Found {
    bucket: usize,
    record: Range<usize>,
    value: Range<usize>,
}

impl KeyValue {
    /// The size of a dataset with ample room for this many bytes of keys and values.
    pub fn size_for(payload: u64) -> u64 {
        payload.saturating_mul(4).max(1 << 20)
    }

    /// Uses a dataset that has many writers, and is empty or has been used only for this.
    pub fn new(data: Dataset) -> Result<Self> {
        let shape = data.shape();
        let (page, pages) =
            (shape.page_size as usize, (shape.size / u64::from(shape.page_size)) as usize);
        if shape.mode != Mode::ManyWriters || pages < 4 {
            return Err(Error::Invalid(
                "a key-value store needs many writers, and four pages".into(),
            ));
        }
        Ok(Self { data, layout: Layout { page, buckets: pages / 4 * BUCKETS_IN_FOUR, pages } })
    }

    /// Replaces the contents of `value` with the key's value, or returns `false`.
    pub fn get(&mut self, key: &[u8], value: &mut Vec<u8>) -> Result<bool> {
        let mut get = |memory: &Memory| {
            let Some(found) = self.layout.find(memory, key)? else { return Ok(false) };
            memory.slice(found.value.start, found.value.len())?.clone_into(value);
            Ok(true)
        };
        retry(|| self.data.read(&mut get))
    }

    /// Sets a key's value. The two have to fit in a page, less 20 bytes.
    pub fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        let (size, limit) =
            ((key.len() + value.len()) as u64, (self.layout.page - BUCKET - LENGTHS) as u64);
        if size > limit {
            return Err(nvstore::Error::TooLarge { what: "a record", size, limit }.into());
        }
        self.write(key, |layout, memory, found| match found {
            Some(found) if found.value.len() == value.len() => {
                overwrite(memory, found.value.start, value)
            }
            found => found
                .iter()
                .try_for_each(|found| remove(memory, found))
                .and_then(|()| layout.insert(memory, key, value)),
        })
    }

    /// Overwrites part of a key's value, or returns `false` if there is none.
    pub fn patch(&mut self, key: &[u8], offset: usize, bytes: &[u8]) -> Result<bool> {
        self.write(key, |_, memory, found| {
            let Some(found) = found else { return Ok(false) };
            nvstore_engine_core::check_patch(found.value.len(), offset, bytes.len())?;
            overwrite(memory, found.value.start + offset, bytes).map(|()| true)
        })
    }

    /// Removes a key, and returns whether it was there.
    pub fn delete(&mut self, key: &[u8]) -> Result<bool> {
        self.write(key, |_, memory, found| {
            found.map_or(Ok(false), |found| remove(memory, &found).map(|()| true))
        })
    }

    fn write<T>(
        &mut self,
        key: &[u8],
        change: impl Fn(Layout, &mut Memory, Option<Found>) -> Result<T>,
    ) -> Result<T> {
        let layout = self.layout;
        retry(|| {
            self.data.write(|memory| {
                layout.find(memory, key).and_then(|found| change(layout, memory, found))
            })
        })
    }
}

impl Layout {
    /// The first bucket of the key's chain that `test` finds something in, or else the last bucket.
    fn walk<T>(
        self,
        memory: &Memory,
        key: &[u8],
        test: impl Fn(usize, &[u8]) -> Result<Option<T>>,
    ) -> Result<Result<T, usize>> {
        let mut offset =
            (1 + nvstore_engine_core::checksum(key, 0) as usize % self.buckets) * self.page;
        for _ in self.buckets..=self.pages {
            let &Bucket { next, used } = memory.at(offset)?;
            let used = Some(used as usize)
                .filter(|&used| used <= self.page - BUCKET)
                .ok_or_else(foreign)?;
            match test(offset, memory.slice(offset + BUCKET, used)?)? {
                Some(found) => return Ok(Ok(found)),
                None if next.is_null() => return Ok(Err(offset)),
                None => offset = memory.offset_of(next)?,
            }
        }
        Err(foreign())
    }

    fn find(self, memory: &Memory, key: &[u8]) -> Result<Option<Found>> {
        let search = |bucket: usize, mut records: &[u8]| {
            let mut start = bucket + BUCKET;
            while let Ok((lengths, rest)) = Lengths::ref_from_prefix(records) {
                let (key_len, value_len) = (usize::from(lengths.key), usize::from(lengths.value));
                let (own, rest) = rest.split_at_checked(key_len + value_len).ok_or_else(foreign)?;
                let end = start + LENGTHS + own.len();
                if &own[..key_len] == key {
                    return Ok(Some(Found {
                        bucket,
                        record: start..end,
                        value: end - value_len..end,
                    }));
                }
                (start, records) = (end, rest);
            }
            Ok(None)
        };
        self.walk(memory, key, search).map(Result::ok)
    }

    fn insert(self, memory: &mut Memory, key: &[u8], value: &[u8]) -> Result<()> {
        let lengths =
            Lengths { key: (key.len() as u16).into(), value: (value.len() as u16).into() };
        let record = [lengths.as_bytes(), key, value].concat();
        let with_room = |bucket, records: &[u8]| {
            Ok((BUCKET + records.len() + record.len() <= self.page).then_some(bucket))
        };
        let bucket = match self.walk(memory, key, with_room)? {
            Ok(bucket) => bucket,
            Err(last) => {
                let overflows = memory.at_mut::<u64>(0)?;
                *overflows = overflows.saturating_add(1);
                let number = self.buckets.saturating_add(*overflows as usize);
                let offset = Some(number)
                    .filter(|&number| number < self.pages)
                    .ok_or(nvstore::Error::Full)?
                    * self.page;
                memory.at_mut::<Bucket>(last)?.next = memory.pointer(offset);
                offset
            }
        };
        let used = &mut memory.at_mut::<Bucket>(bucket)?.used;
        let end = std::mem::replace(used, used.saturating_add(record.len() as u64)) as usize;
        overwrite(memory, (bucket + BUCKET).saturating_add(end), &record)
    }
}

fn overwrite(memory: &mut Memory, offset: usize, bytes: &[u8]) -> Result<()> {
    memory.slice_mut(offset, bytes.len()).map(|place| place.copy_from_slice(bytes))
}

fn remove(memory: &mut Memory, Found { bucket, record, .. }: &Found) -> Result<()> {
    let used = &mut memory.at_mut::<Bucket>(*bucket)?.used;
    let end = bucket + BUCKET + std::mem::replace(used, *used - record.len() as u64) as usize;
    memory
        .slice_mut::<u8>(record.start, end - record.start)
        .map(|rest| rest.copy_within(record.len().., 0))
}

fn foreign() -> Error {
    Error::Invalid("the dataset holds something other than a key-value store".into())
}
