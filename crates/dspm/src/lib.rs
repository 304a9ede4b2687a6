//! Hotpot in user space: distributed shared persistent memory.
//!
//! A [`Dataset`] is mapped at the same address on every [`Node`]. Loads and stores are native, and a
//! page that is not here is fetched on a fault. A commit is atomic, and is on as many nodes as the
//! dataset's degree when it returns. A cached page counts as one of those copies.
//!
//! ```
//! use nvstore_dspm::{Config, Node, Shape, retry};
//!
//! # let dir = tempfile::tempdir()?;
//! let config = Config::local(dir.path(), 2)?; // or Config::load("cluster.toml")
//! let (a, _b) = (Node::start(&config, "a")?, Node::start(&config, "b")?);
//! a.create("counters", Shape::new(1 << 20).degree(2))?;
//!
//! let mut counters = a.open("counters")?;
//! retry(|| counters.write(|memory| memory.at_mut::<u64>(0).map(|count| *count += 1)))?;
//! assert_eq!(counters.read(|memory| memory.at::<u64>(0).copied())?, 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! `protocol` works on pages and knows no mapping; [`Service`] runs it on any network; `faults` is
//! the one module with `unsafe`; and [`apps`] uses only what is public.

pub mod apps;
mod config;
mod dataset;
mod error;
mod faults;
mod memory;
mod message;
mod node;
mod page;
mod pager;
mod protocol;
mod store;
mod view;

pub use config::{Config, NodeConfig};
pub use dataset::Dataset;
pub use error::{Error, Result, retry};
pub use memory::{Memory, Plain, Pointer};
pub use message::Status;
pub use node::Node;
pub use page::{Edit, PageState, Version};
pub use protocol::{Commit, Grant, Handle, Service, Surroundings};
pub use view::{Mode, Shape};

/// Compiles the examples in the manual.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/dspm.md")]
struct Manual;
