//! A deterministic discrete-event simulator of the paper's devices.
//!
//! Start at [`Scenario`]. Capacities are 1/256 of the paper's, so that a move takes seconds.

mod bus;
mod cache;
mod cluster;
mod device;
mod disk;
mod flash;
mod mapping;
mod scenario;
mod scheduler;
mod training;

pub use bus::Dram;
pub use device::{Kind, Support};
pub use scenario::{Models, Report, Scenario, Start};
pub use scheduler::{Chips, Origin, PATIENCE, Policies, Program, Scheduler};
pub use training::measure;

/// Simulated time.
pub type Nanos = u64;

/// The size of every simulated volume: 192 MiB.
pub const VOLUME_BLOCKS: u64 = 49_152;

pub(crate) const MICROSECOND: Nanos = 1000;
pub(crate) const MILLISECOND: Nanos = 1000 * MICROSECOND;
pub(crate) const SECOND: Nanos = 1000 * MILLISECOND;
