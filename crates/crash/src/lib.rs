//! A conformance suite and a crash explorer for any nvstore engine.
//!
//! Killing a process leaves caches intact, so it shows almost nothing about persistence order.
//! The lab instead runs an engine on simulated storage, and at every fence builds the states that
//! a power cut could leave. Each must recover to the last acknowledged transaction or a whole
//! later one. It knows engines only by their [`EngineSpec`].
//!
//! Start at [`Plan`].

#![forbid(unsafe_code)]

pub mod conformance;
mod cuts;
mod damage;
mod episode;
mod explorer;
mod finding;
mod history;
pub mod kill;
mod lab;
mod loss;
mod meddling;
mod persistence;
mod session;
mod states;
mod tally;
mod workload;

pub use cuts::power_cuts;
pub use episode::{Episode, Trial, Violation};
pub use lab::{AuditedSite, Plan, Watcher};
pub use meddling::{Meddled, Meddler};
pub use tally::{SiteUse, Tally};

use nvstore_emulator::Medium;
use nvstore_engine_core::{Config, EngineSpec};

/// An engine, and what it runs on.
struct Subject {
    spec: EngineSpec,
    config: Config,
    medium: Medium,
}
