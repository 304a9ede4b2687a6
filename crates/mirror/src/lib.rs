//! Mojim in user space: mirrors a store or a plain region to other machines, over TCP.
//!
//! A *primary* takes the writes and sends them, as *sync points*, to one *mirror*, which logs each
//! and acknowledges it: one round trip. The mirror feeds any *backups* off the commit's path.
//! Nothing here knows an engine. The copies are the same bytes in the same files, and a node that
//! reads them or takes over recovers them as after a crash.
//!
//! ```
//! use nvstore_mirror::{Config, Node};
//!
//! # let dir = tempfile::tempdir()?;
//! let config = Config::local(dir.path(), 2)?; // or Config::load("cluster.toml")
//! let (a, b) = (Node::start(&config, "a")?, Node::start(&config, "b")?);
//! a.db()?.put("pear", "green")?; // on both when it returns
//! assert_eq!(b.read(|db| db.get("pear"))?.unwrap(), b"green");
//!
//! drop(a);
//! b.promote(false)?;
//! b.db()?.put("lime", "green")?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! `machine` is the protocol, with no socket and no clock; `replica` is what it keeps on the
//! medium; [`Service`] runs it on any network; and [`Node`] is that for programs that are not async.

#![forbid(unsafe_code)]

mod client;
mod config;
mod error;
mod machine;
mod message;
mod node;
mod point;
mod region;
mod replica;
mod roles;
mod service;
mod status;

pub use client::Client;
pub use config::{Config, Content, NodeConfig};
pub use error::{Error, Result};
pub use message::Write;
pub use node::Node;
pub use point::MAX_SYNC;
pub use region::MirroredRegion;
pub use roles::{Epoch, Mode, Position};
pub use service::{Service, Surroundings};
pub use status::{Follower, Role, Status};

/// Compiles the examples in the manual.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/mirror.md")]
struct Manual;
