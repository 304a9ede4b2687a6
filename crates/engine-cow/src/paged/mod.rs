//! `cow`: a shadow-paged B+tree in one file, with no log.
//!
//! A transaction never changes a page that an earlier one wrote. It copies the path from the root
//! to the leaf, and a master record then names the new root. Every pointer holds its target's
//! checksum, so a master vouches for the whole tree: pages and master can share one sync, and
//! recovery can tell whether all of them arrived. `docs/format/cow.md` has the bytes.
//!
//! From the bottom up: [`file`] reads and writes verified pages; [`cache`], [`dirty`] and [`free`]
//! hold clean nodes, changed nodes and unused pages; [`nodes`] finds a node among them, [`flush`]
//! writes the changed ones out, and [`pager`] joins all that into transactions; [`cell`], [`node`],
//! [`pieces`] and [`overflow`] are the tree's layout; [`read`], [`write`], [`append`] and [`balance`] are its
//! algorithms; [`master`], [`recovery`] and [`audit`] make it durable and prove it whole; and a
//! [`snapshot`] reads an older tree beside the writer.

mod append;
mod audit;
mod balance;
mod cache;
mod cell;
mod dirty;
mod engine;
mod file;
mod flush;
mod free;
mod master;
mod node;
mod nodes;
mod overflow;
mod page;
mod pager;
mod pieces;
mod read;
mod recovery;
mod snapshot;
mod write;

use nvstore_engine_core::{Capabilities, EngineSpec};

/// The traditional copy-on-write engine: a shadow-paged B+tree in a file, behind a page cache.
pub const COW: EngineSpec = EngineSpec {
    name: "cow",
    capabilities: Capabilities::TRADITIONAL,
    open: |storage, config| Ok(Box::new(engine::Cow::open(storage, config)?)),
};
