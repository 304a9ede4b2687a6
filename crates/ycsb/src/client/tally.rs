//! What a client did.

use crate::Kind;
use crate::timing::histogram;
use hdrhistogram::Histogram;
use std::ops::Range;
use std::time::Duration;

/// The outcome of [`Client::play`](crate::Client::play).
#[derive(Debug, Clone)]
pub struct Tally {
    /// From the first thread's start to the last one's end.
    pub elapsed: Duration,
    /// Operations done, with a read-modify-write as one.
    pub ops: u64,
    /// Values that were read and found right.
    pub verified: u64,
    /// The numbers of the records that were inserted.
    pub inserted: Range<u64>,
    pub(super) latencies: [Histogram<u64>; Kind::ALL.len()],
}

impl Default for Tally {
    fn default() -> Self {
        let latencies = Kind::ALL.map(|_| histogram());
        Self { elapsed: Duration::ZERO, ops: 0, verified: 0, inserted: 0..0, latencies }
    }
}

impl Tally {
    /// The nanoseconds that each operation of a kind took, to within 1%. A read-modify-write is
    /// also among the reads and the updates.
    pub fn latencies(&self, kind: Kind) -> &Histogram<u64> {
        &self.latencies[kind as usize]
    }

    #[inline]
    pub(super) fn record(&mut self, kind: Kind, nanos: u64) {
        self.latencies[kind as usize].saturating_record(nanos);
    }

    pub(super) fn beside(mut self, other: Self) -> Self {
        self.ops += other.ops;
        self.verified += other.verified;
        self.latencies.iter_mut().zip(other.latencies).for_each(|(own, more)| *own += more);
        self
    }
}
