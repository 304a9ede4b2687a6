//! Several partitions read as one ordered map.

use super::meta::partition_of;
use super::partition::State;
use crate::iter::Source;
use crate::{Error, Result};
use nvstore_engine_core::{Direction, KeyRange, Visitor};
use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::ops::{Bound, ControlFlow, Deref};

/// A partition's first batch has this many records, and each next one twice as many.
const FIRST_BATCH: usize = 8;
const LARGEST_BATCH: usize = 256;
const BATCH_BYTES: usize = 64 << 10;

/// Locked partitions, in order.
pub struct View<'a, L>(pub &'a [L]);

/// A lock guard is not `Send`, but a reference to one can be shared.
impl<L: Deref<Target = State> + Sync> Source for View<'_, L> {
    #[inline]
    fn get(&self, key: &[u8], value: &mut Vec<u8>) -> Result<bool> {
        self.0[partition_of(key, self.0.len())].engine.get(key, value)
    }

    fn scan(&self, range: KeyRange, direction: Direction, visit: &mut Visitor) -> Result<()> {
        if let [only] = self.0 {
            return only.engine.scan(range, direction, visit);
        }
        let scan = |index: usize, range: KeyRange, visit: &mut Visitor| {
            self.0[index].engine.scan(range, direction, visit)
        };
        merge(self.0.len(), &scan, range, direction, visit)
    }
}

/// Scans one partition in the merge's direction.
pub type ScanPartition<'a> = dyn Fn(usize, KeyRange, &mut Visitor) -> Result<()> + 'a;

/// Visits the records of `count` partitions in order. `visit` is never called inside `scan`.
pub fn merge(
    count: usize,
    scan: &ScanPartition,
    range: KeyRange,
    direction: Direction,
    visit: &mut Visitor,
) -> Result<()> {
    let mut batches = BinaryHeap::with_capacity(count);
    for partition in 0..count {
        let (bytes, ends) = Default::default();
        let mut batch = Batch { partition, direction, bytes, ends, next: 0, is_last: false };
        batch.read(scan, range, FIRST_BATCH)?;
        batches.extend((!batch.ends.is_empty()).then_some(batch));
    }
    while let Some(mut batch) = batches.peek_mut() {
        let (key, value) = batch.record(batch.next);
        if visit(key, value).is_break() {
            break;
        }
        // A batch with no record cannot be compared, so it leaves the heap after an error too.
        let has_more = batch.advance(scan, range);
        if !matches!(has_more, Ok(true)) {
            PeekMut::pop(batch);
        }
        has_more?;
    }
    Ok(())
}

/// Copies of one partition's next records. The greatest batch is the one to visit first.
struct Batch {
    partition: usize,
    direction: Direction,
    bytes: Vec<u8>,
    /// Where each key and each value ends.
    ends: Vec<(usize, usize)>,
    next: usize,
    is_last: bool,
}

impl Batch {
    fn record(&self, index: usize) -> (&[u8], &[u8]) {
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before].1);
        let (key_end, value_end) = self.ends[index];
        (&self.bytes[start..key_end], &self.bytes[key_end..value_end])
    }

    /// Returns whether there is another record.
    fn advance(&mut self, scan: &ScanPartition, range: KeyRange) -> Result<bool> {
        if self.next + 1 < self.ends.len() {
            self.next += 1;
            return Ok(true);
        }
        if self.is_last {
            return Ok(false);
        }
        let last = self.record(self.next).0.to_vec();
        let rest = match self.direction {
            Direction::Forward => KeyRange { low: Bound::Excluded(&last), ..range },
            Direction::Backward => KeyRange { high: Bound::Excluded(&last), ..range },
        };
        self.read(scan, rest, (2 * self.ends.len()).min(LARGEST_BATCH))?;
        Ok(!self.ends.is_empty())
    }

    fn read(&mut self, scan: &ScanPartition, range: KeyRange, records: usize) -> Result<()> {
        self.bytes.clear();
        self.ends.clear();
        self.next = 0;
        scan(self.partition, range, &mut |key, value| {
            self.bytes.extend_from_slice(key);
            self.bytes.extend_from_slice(value);
            self.ends.push((self.bytes.len() - value.len(), self.bytes.len()));
            let is_full = self.ends.len() >= records || self.bytes.len() >= BATCH_BYTES;
            if is_full { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        if self.ends.len().checked_sub(1).is_some_and(|last| !range.contains(self.record(last).0)) {
            return Err(Error::corrupt("a scan met a key that is out of order"));
        }
        self.is_last = self.ends.len() < records && self.bytes.len() < BATCH_BYTES;
        Ok(())
    }
}

impl Ord for Batch {
    fn cmp(&self, other: &Self) -> Ordering {
        let order = self.record(self.next).0.cmp(other.record(other.next).0);
        if self.direction == Direction::Forward { order.reverse() } else { order }
    }
}

impl PartialOrd for Batch {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Batch {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Batch {}
