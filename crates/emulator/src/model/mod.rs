//! The device model: a write-back cache in front of a device with a latency and a bandwidth.
//!
//! A miss is a *load* and a write-back a *store*, both in 64-byte lines. Lines are named by
//! region and offset, never by address, so one sequence of calls always gives the same counts.

mod banks;
mod cache;
mod calibrate;
mod device;
mod levels;
mod probe;
mod profile;
mod touch;
mod wear;

pub use banks::Banks;
pub use calibrate::{Calibration, calibrate, calibrate_host};
pub(crate) use device::Action;
pub use device::{Counts, Hierarchy};
pub use levels::{Level, Levels, Reach, Spill};
pub use probe::Probe;
pub(crate) use probe::Tap;
pub use profile::{PAPER_DRAM_NS, Profile};
pub use touch::Touch;
