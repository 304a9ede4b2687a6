//! A crash-safe allocator and commit protocols for non-volatile memory.
//!
//! A [`Pool`] holds checksummed blocks, reached from a few roots through [`Ptr`]s. A transaction
//! writes its new blocks directly and once, and sends its changes to live bytes through a log
//! under a [`Protocol`]. Allocating and freeing are part of the transaction.

#![forbid(unsafe_code)]

mod block;
mod blocks;
mod checksum;
mod heap;
mod lanes;
mod layout;
mod log;
mod parts;
mod pool;
mod protocol;
mod ptr;
mod scratch;
mod versioned;
mod write_set;

pub use block::{BLOCK_HEADER, parse, parse_mut};
pub use checksum::checksum;
pub use heap::ROOTS;
pub use layout::Geometry;
pub use parts::Parts;
pub use pool::view::PoolView;
pub use pool::{MAX_BLOCK, Pool, PoolOptions, RootId, UNFINISHED_POOL, Usage};
pub use protocol::Protocol;
pub use ptr::{MAX_POOL, Ptr, Purpose};
pub use scratch::Scratch;
