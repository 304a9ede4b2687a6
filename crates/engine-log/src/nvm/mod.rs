//! `nvm-log`: a log-structured engine whose tables never leave their pool.
//!
//! There are three B+trees of pointers to records. Writes add values, deltas and tombstones to the
//! *active* MemTable. When that is full it is *frozen* where it lies, by swapping two roots, and
//! then merged into the *base* a few entries at a time. A merge moves pointers, applies deltas to
//! their tuples, and frees tombstones and what they hide. Each entry leaves the frozen tree in the
//! transaction that merges it, so there is no progress to record and nothing to recover but the pool.
//!
//! The paper lets frozen MemTables pile up and merges them into a new one. Here merging keeps pace
//! with writing, so a read consults at most three trees, two of them behind Bloom filters, and
//! meets at most two deltas.
//!
//! Appending needs space even to delete. So once the pool has been found full, the engine drops all
//! dead versions and changes the base directly until there is room again.

mod check;
mod drain;
mod engine;
mod filter;
mod pace;
mod roots;
mod tables;
mod write;

use nvstore_engine_core::{Capabilities, EngineSpec};

/// The NVM-aware log-structured engine.
pub const NVM_LOG: EngineSpec = EngineSpec {
    name: NAME,
    capabilities: Capabilities::NVM_AWARE,
    open: |storage, config| Ok(Box::new(engine::NvmLog::open(storage, config)?)),
};

const NAME: &str = "nvm-log";
