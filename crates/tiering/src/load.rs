//! Requests, and the six features that describe a stream of them.

use std::iter::Sum;
use std::ops::{Add, Range};

/// Bytes in a block of a volume, and in a page of flash.
pub const BLOCK: u64 = 4096;

/// A read or write of whole blocks.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Request {
    /// Which, counted from the start of the volume.
    pub blocks: Range<u64>,
    /// Whether it writes them.
    pub is_write: bool,
}

impl Request {
    /// The request that covers some bytes.
    pub fn covering(offset: u64, len: u64, is_write: bool) -> Self {
        Self { blocks: offset / BLOCK..offset.saturating_add(len.max(1)).div_ceil(BLOCK), is_write }
    }

    /// The number of its blocks.
    pub fn size(&self) -> u64 {
        self.blocks.end - self.blocks.start
    }
}

/// What a [`Model`](crate::Model) predicts latency from. Shares run from 0 to 1.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Features {
    /// The share of requests that write.
    pub write_ratio: f64,
    /// Requests in flight, on average.
    pub outstanding: f64,
    /// The mean size of a request, in blocks.
    pub size: f64,
    /// The share of writes that do not continue the last one.
    pub write_randomness: f64,
    /// The same of reads.
    pub read_randomness: f64,
    /// The share of the device that no volume takes.
    pub free_space: f64,
}

/// Sums over the requests of some time. The loads of a device's volumes add up to its own.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Load {
    /// Reads, then writes.
    requests: [f64; 2],
    random: [f64; 2],
    blocks: f64,
    waited_us: f64,
}

impl Load {
    /// How many there were.
    pub fn requests(&self) -> f64 {
        self.requests[0] + self.requests[1]
    }

    /// Their mean latency, if there were any.
    pub fn latency_us(&self) -> Option<f64> {
        (self.requests() > 0.0).then(|| self.waited_us / self.requests())
    }

    /// Their features, if they came in `seconds` to a device with this `free_space`.
    pub fn features(&self, seconds: f64, free_space: f64) -> Features {
        let all = self.requests().max(1.0);
        let randomness = |kind: usize| self.random[kind] / self.requests[kind].max(1.0);
        Features {
            write_ratio: self.requests[1] / all,
            // Little's law. Below one, a request still finds itself alone.
            outstanding: (self.waited_us / 1e6 / seconds).max(1.0),
            size: (self.blocks / all).max(1.0),
            write_randomness: randomness(1),
            read_randomness: randomness(0),
            free_space,
        }
    }
}

impl Add for Load {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            requests: [0, 1].map(|kind| self.requests[kind] + other.requests[kind]),
            random: [0, 1].map(|kind| self.random[kind] + other.random[kind]),
            blocks: self.blocks + other.blocks,
            waited_us: self.waited_us + other.waited_us,
        }
    }
}

impl Sum for Load {
    fn sum<I: Iterator<Item = Self>>(loads: I) -> Self {
        loads.fold(Self::default(), Add::add)
    }
}

/// Turns one volume's requests into a [`Load`].
#[derive(Debug, Clone, Default)]
pub struct Meter {
    load: Load,
    /// Where the last read ended, and the last write.
    ends: [u64; 2],
}

impl Meter {
    /// Counts a request.
    pub fn observe(&mut self, request: &Request, latency_us: f64) {
        let kind = usize::from(request.is_write);
        // An append to a file starts in the block where the last one ended.
        let continues = self.ends[kind].wrapping_sub(request.blocks.start) <= 1;
        self.ends[kind] = request.blocks.end;
        self.load.requests[kind] += 1.0;
        self.load.random[kind] += f64::from(!continues);
        self.load.blocks += request.size() as f64;
        self.load.waited_us += latency_us;
    }

    /// Counts time that was spent for earlier requests, as in a sync.
    pub fn wait(&mut self, latency_us: f64) {
        self.load.waited_us += latency_us;
    }

    /// The load since the last call.
    pub fn take(&mut self) -> Load {
        std::mem::take(&mut self.load)
    }
}
