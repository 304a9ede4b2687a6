//! Places and migrates volumes across NVDIMM, SSD and HDD.
//!
//! One [`Manager`] decides what moves, from a [`Model`] of each device, and one [`Migration`] says
//! where each block is meanwhile. [`sim`] runs them on simulated devices, and [`Tiers`] on real files.

#![forbid(unsafe_code)]

mod files;
mod load;
mod manager;
mod migration;
mod model;
mod scheme;
pub mod sim;
pub mod workload;

pub use files::{Tiers, VolumeStatus};
pub use load::{BLOCK, Features, Load, Meter, Request};
pub use manager::{Manager, Move, Tenant, Tier};
pub use migration::Migration;
pub use model::{Model, Sample};
pub use nvstore_emulator::{Error, Result};
pub use scheme::{Aware, Basil, Copying, LightSrm, Pesto, Scheme};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/tiering.md")]
struct Manual;
