//! YCSB workloads and a driver for any nvstore engine.
//!
//! A [`Workload`] describes records and operations. [`Contents`] turns it into a [`Script`] from a
//! seed, before anything is timed, and afterwards knows what the store must hold. A script plays
//! against any [`Target`]. [`run`] does all of that for one [`Cell`] on one engine and returns a
//! [`Row`]; [`recover`] times reopening what it left. A [`Client`] streams the same operations
//! to a store that threads share, as YCSB's own client does.

#![forbid(unsafe_code)]

mod cell;
mod client;
mod contents;
mod control;
mod distribution;
mod draws;
mod error;
mod partition;
mod presets;
mod records;
mod recovery;
mod row;
mod run;
mod script;
mod split;
mod target;
mod timing;
mod wire;
mod workload;

pub use cell::{Cell, Delay, Device};
pub use client::{Client, Tally};
pub use contents::{Contents, Share};
pub use control::{Control, Phase};
pub use distribution::LengthHistogram;
pub use error::{Error, Result};
pub use presets::Skew;
pub use records::{RecordId, Version};
pub use recovery::{Recovered, recover};
pub use row::Row;
pub use run::{Finished, run};
pub use script::{Kind, Op, Script};
pub use split::TimeSplit;
pub use target::{GroupCommit, Target};
pub use timing::Timing;
pub use workload::{KeyFormat, KeyOrder, Lengths, Mix, Requests, Schema, Updates, Workload};
