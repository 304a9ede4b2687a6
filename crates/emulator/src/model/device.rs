//! Turns accesses into loads and stores of a device.

use super::Profile;
use super::cache::{Cache, Lookup};
use super::wear::Wear;
use crate::LINE;
use std::ops::{Add, Range, Sub};

/// Where volatile regions live.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Hierarchy {
    /// On the device too, as in a machine with no DRAM.
    #[default]
    NvmOnly,
    /// In DRAM: they take room in the cache, but their misses are neither counted nor slowed.
    Hybrid,
}

/// What the device has seen.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Counts {
    /// Lines fetched from the device.
    pub loads: u64,
    /// Those of `loads` that followed the line before them.
    pub sequential_loads: u64,
    /// Lines sent to the device: by eviction, flush, non-temporal store or file write.
    pub stores: u64,
    /// Internal lines that the device wrote, after its buffer had merged the stores.
    pub device_writes: u64,
    /// Lines that a flush named, dirty or not.
    pub flushes: u64,
    /// Fences and file syncs.
    pub fences: u64,
}

impl Counts {
    #[inline]
    fn combine(self, other: Self, with: fn(u64, u64) -> u64) -> Self {
        Self {
            loads: with(self.loads, other.loads),
            sequential_loads: with(self.sequential_loads, other.sequential_loads),
            stores: with(self.stores, other.stores),
            device_writes: with(self.device_writes, other.device_writes),
            flushes: with(self.flushes, other.flushes),
            fences: with(self.fences, other.fences),
        }
    }
}

impl Add for Counts {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        self.combine(other, u64::add)
    }
}

impl Sub for Counts {
    type Output = Self;
    #[inline]
    fn sub(self, earlier: Self) -> Self {
        self.combine(earlier, u64::sub)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Read,
    Write,
    /// A write around the cache.
    Stream,
    Flush,
}

/// Set in the number of every line that lives in DRAM.
const IN_DRAM: u64 = 1 << 62;

pub struct Device {
    pub counts: Counts,
    pub wear: Option<Wear>,
    pub touches: Option<Vec<super::Touch>>,
    hierarchy: Hierarchy,
    cache: Cache,
    last_load: u64,
    /// The internal lines that are open for merging, direct-mapped.
    write_buffer: Vec<u64>,
    internal_line_shift: u32,
    spaces: u64,
}

impl Device {
    pub fn new(profile: &Profile, hierarchy: Hierarchy) -> Self {
        Self {
            counts: Counts::default(),
            wear: None,
            touches: None,
            hierarchy,
            cache: Cache::new(profile.cache_bytes / LINE / profile.cache_ways, profile.cache_ways),
            last_load: 0,
            write_buffer: vec![0; profile.write_buffer_bytes / profile.internal_line_bytes],
            internal_line_shift: (profile.internal_line_bytes / LINE).ilog2(),
            spaces: 0,
        }
    }

    /// The number of the first line of a new region or file.
    pub fn new_space(&mut self, volatile: bool) -> u64 {
        // Spaces are 16 TiB apart, and staggered so that their first lines fall in different sets.
        const STRIDE: u64 = (1 << 38) + 37 * 1024;
        self.spaces = self.spaces % (1 << 23) + 1;
        let in_dram = volatile && self.hierarchy == Hierarchy::Hybrid;
        (self.spaces * STRIDE) | if in_dram { IN_DRAM } else { 0 }
    }

    pub fn apply(&mut self, action: Action, lines: Range<u64>) {
        match action {
            Action::Read | Action::Write => {
                lines.for_each(|line| self.access(line, action == Action::Write));
            }
            Action::Stream => {
                self.cache.invalidate(lines.clone());
                self.store(lines);
            }
            Action::Flush => lines.for_each(|line| {
                self.counts.flushes += 1;
                if self.cache.clean(line) {
                    self.store(line..line + 1);
                }
            }),
        }
    }

    #[inline]
    fn access(&mut self, line: u64, write: bool) {
        let Lookup::Miss { written_back } = self.cache.access(line, write) else { return };
        if line & IN_DRAM == 0 {
            self.counts.loads += 1;
            self.counts.sequential_loads += u64::from(line == self.last_load + 1);
            self.last_load = line;
        }
        if let Some(victim) = written_back {
            self.store(victim..victim + 1);
        }
    }

    #[inline]
    fn store(&mut self, lines: Range<u64>) {
        if lines.is_empty() || lines.start & IN_DRAM != 0 {
            return;
        }
        self.counts.stores += lines.end - lines.start;
        if let Some(wear) = &mut self.wear {
            wear.store(lines.clone());
        }
        let [first, last] =
            [lines.start, lines.end - 1].map(|line| line >> self.internal_line_shift);
        // Once a write has gone round the buffer, every line is new and only the last ones stay.
        let slots = self.write_buffer.len() as u64;
        let passed = (first + slots).min(last + 1);
        let staying = (last + 1).saturating_sub(slots).max(passed);
        self.counts.device_writes += staying - passed;
        for internal in (first..passed).chain(staying..last + 1) {
            let replaced = std::mem::replace(
                &mut self.write_buffer[(internal & (slots - 1)) as usize],
                internal,
            );
            self.counts.device_writes += u64::from(replaced != internal);
        }
    }
}
