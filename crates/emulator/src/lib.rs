//! The one layer through which an engine reads, writes, flushes and fences.
//!
//! A [`Storage`] is a directory on some [`Medium`]. It hands out [`Region`]s (byte-addressable
//! memory) and [`File`]s. With nothing attached they are a bare mapping and a bare file. With a
//! [`Probe`] attached, the same calls are counted and slowed to a device's [`Profile`].

#![allow(unsafe_code)]

mod ahead;
mod backend;
mod cpu;
mod error;
mod excerpt;
mod file;
mod files;
mod medium;
mod model;
mod os;
mod region;
mod sampling;
pub mod sim;
mod sink;
mod storage;
mod view;
mod words;
mod xxh3;

pub use backend::RawFile;
pub use error::{Error, Result};
pub use excerpt::Excerpt;
pub use file::File;
pub use files::FileSystem;
pub use medium::Medium;
pub use model::{Banks, Level, Levels, Reach, Spill, Touch};
pub use model::{
    Calibration, Counts, Hierarchy, PAPER_DRAM_NS, Probe, Profile, calibrate, calibrate_host,
};
pub use os::{Room, available_memory, reserve, room};
pub use region::Region;
pub use sampling::{Stack, sample_stacks};
pub use sink::{Change, Sink};
pub use storage::{Access, Storage};
pub use words::Words;
pub use xxh3::xxh3;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks a mutex under which no user's code runs, so that its poison means nothing new.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Hints to the host's processor that `item` will be used soon.
#[inline]
pub fn prefetch<T>(item: &T) {
    cpu::prefetch(std::ptr::from_ref(item).cast());
}

/// Hints that all of `item` will be written soon. Lines that another processor wrote last then come
/// together, and not one after the other.
#[inline(always)]
pub fn claim<T>(item: *const T) {
    (0..size_of::<T>()).step_by(LINE).for_each(|at| cpu::claim(item.cast::<u8>().wrapping_add(at)));
}

/// Bytes in a cache line: the unit of flushes, loads and stores.
pub const LINE: usize = 64;

/// Bytes in a disk sector: the unit in which an unsynced file write can tear.
pub const SECTOR: usize = 512;

/// The place in an engine's source that asked for a write, flush, fence or sync.
pub type Site = &'static std::panic::Location<'static>;
