//! The nvstore Engine trait and the parts that engines share.

#![forbid(unsafe_code)]

mod config;
mod engine;
pub mod journal;
mod pooled;
mod range;
mod record;
mod snapshots;
mod tree;

pub use config::Config;
pub use engine::{
    Capabilities, Engine, EngineSpec, Event, Footprint, MAX_KEY, MAX_VALUE, Pin, Reader, Visitor,
    check_patch, check_sizes,
};
pub use nvstore_emulator::{Error, Result};
pub use nvstore_nvm_alloc::{Protocol, Scratch, UNFINISHED_POOL, checksum};
pub use range::{Direction, KeyRange};
pub use record::{Record, RecordKind};
pub use snapshots::{Epoch, Snapshots};
pub use tree::{Cursor, Sought, Tree, Updates};
