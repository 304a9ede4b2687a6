//! The figures that describe a device.

use super::Counts;
use crate::{Error, LINE, Result};

/// DRAM latency on the machine of the six-engine paper. A profile named with it is the same on
/// every host.
pub const PAPER_DRAM_NS: f64 = 160.0;

/// A device, and the cache in front of it.
#[derive(Debug, Clone, PartialEq)]
pub struct Profile {
    /// A load that does not follow the one before.
    pub random_read_ns: f64,
    /// A load that does, before overlap.
    pub sequential_read_ns: f64,
    /// How many sequential loads are in flight at once.
    pub overlap: f64,
    /// A fence.
    pub persist_ns: f64,
    /// Read bandwidth, in 10^9 bytes a second.
    pub read_gb_per_sec: f64,
    /// Write bandwidth, in 10^9 bytes a second.
    pub write_gb_per_sec: f64,
    /// The unit in which the device writes its medium.
    pub internal_line_bytes: usize,
    /// The buffer in which it merges stores to one internal line.
    pub write_buffer_bytes: usize,
    /// The processor cache of one partition.
    pub cache_bytes: usize,
    /// The associativity of that cache.
    pub cache_ways: usize,
}

impl Profile {
    /// The built-in profiles.
    pub const NAMES: [&str; 5] = ["dram", "low", "high", "optane", "cxl"];

    /// A built-in profile. `dram`, `low` and `high` are 1, 2 and 8 times `dram_ns`.
    pub fn named(name: &str, dram_ns: f64) -> Result<Self> {
        match name {
            "dram" => Ok(Self::with_latency(dram_ns, 16.0)),
            "low" => Ok(Self::with_latency(2.0 * dram_ns, 8.0)),
            "high" => Ok(Self::with_latency(8.0 * dram_ns, 2.0)),
            "cxl" => Ok(Self::with_latency(275.0, 8.0)),
            "optane" => Ok(Self {
                persist_ns: 100.0,
                read_gb_per_sec: 6.6,
                internal_line_bytes: 256,
                write_buffer_bytes: 16 << 10,
                ..Self::with_latency(305.0, 2.3)
            }),
            _ => Err(Error::Invalid(format!(
                "unknown profile {name:?}; choose from {}",
                Self::NAMES.join(", ")
            ))),
        }
    }

    /// A device with DRAM's shape, at this latency and bandwidth.
    pub fn with_latency(random_read_ns: f64, gb_per_sec: f64) -> Self {
        Self {
            random_read_ns,
            sequential_read_ns: random_read_ns / 2.0,
            overlap: 8.0,
            persist_ns: random_read_ns,
            read_gb_per_sec: gb_per_sec,
            write_gb_per_sec: gb_per_sec,
            internal_line_bytes: LINE,
            write_buffer_bytes: LINE,
            cache_bytes: 2 << 20,
            cache_ways: 8,
        }
    }

    /// Fails, naming the field and its range, unless the model can run with these figures.
    pub fn validate(&self) -> Result<()> {
        let figures = [
            ("random_read_ns", self.random_read_ns, 0.0, 1e6),
            ("sequential_read_ns", self.sequential_read_ns, 0.0, 1e6),
            ("overlap", self.overlap, 1.0, 1024.0),
            ("persist_ns", self.persist_ns, 0.0, 1e6),
            ("read_gb_per_sec", self.read_gb_per_sec, 0.01, 1e4),
            ("write_gb_per_sec", self.write_gb_per_sec, 0.01, 1e4),
        ];
        for (name, value, least, most) in figures {
            if !(least..=most).contains(&value) {
                return Err(Error::Invalid(format!("{name} is {value}; use {least} to {most}")));
            }
        }
        let sizes = [
            ("internal_line_bytes", self.internal_line_bytes, LINE, 1 << 16),
            ("write_buffer_bytes", self.write_buffer_bytes, self.internal_line_bytes, 1 << 24),
            ("cache_ways", self.cache_ways, 1, 64),
            ("cache_bytes", self.cache_bytes, self.cache_ways.saturating_mul(LINE), 1 << 30),
        ];
        for (name, value, least, most) in sizes {
            if !(least..=most).contains(&value) || !value.is_power_of_two() {
                let choices = format!("a power of two from {least} to {most}");
                return Err(Error::Invalid(format!("{name} is {value}; use {choices}")));
            }
        }
        Ok(())
    }

    /// How long a processor would wait for this device to do `counts`.
    pub fn stall_ns(&self, counts: &Counts) -> f64 {
        self.costs().of(counts)
    }

    pub(crate) fn costs(&self) -> Costs {
        let line_transfer = LINE as f64 / self.read_gb_per_sec;
        Costs {
            random_load: self.random_read_ns.max(line_transfer),
            sequential_load: (self.sequential_read_ns / self.overlap).max(line_transfer),
            device_write: self.internal_line_bytes as f64 / self.write_gb_per_sec,
            fence: self.persist_ns,
        }
    }
}

/// Nanoseconds for each thing that is counted.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Costs {
    random_load: f64,
    sequential_load: f64,
    device_write: f64,
    fence: f64,
}

impl Costs {
    #[inline]
    pub fn of(&self, counts: &Counts) -> f64 {
        (counts.loads - counts.sequential_loads) as f64 * self.random_load
            + counts.sequential_loads as f64 * self.sequential_load
            + counts.device_writes as f64 * self.device_write
            + counts.fences as f64 * self.fence
    }
}
