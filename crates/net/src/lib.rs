//! What the nodes of a cluster need of a network, whatever they replicate.
//!
//! An [`Endpoint`] makes [`Connection`]s that carry bounded, checksummed frames, on loopback or
//! under mutual [`Tls`]. A [`Coordinator`] is a store of small values with compare-and-swap and
//! leases, such as [`Etcd`]. A [`Driver`] lets the threads of a program that is not async do the
//! network's work themselves. With the feature `sim`, all of it runs on turmoil.

#![forbid(unsafe_code)]

mod address;
mod connection;
mod coordinator;
mod driver;
mod endpoint;
mod error;
mod etcd;
mod frame;
mod polling;
mod pool;
pub mod settings;
#[cfg(feature = "sim")]
pub mod sim;
pub mod testing;
mod tls;
mod transport;

pub use address::Address;
pub use connection::{Connection, Traffic};
pub use coordinator::{Coordinator, Entry, Revision};
pub use driver::Driver;
pub use endpoint::{Endpoint, Greeting, Incoming, Listener};
pub use error::{Error, Result};
pub use etcd::Etcd;
pub use frame::{Frames, MAX_FRAME};
pub use polling::brief_polls;
pub use pool::{Pool, Unanswered};
pub use tls::{Tls, TlsFiles};
pub use transport::{Tcp, Transport};

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A future that a trait object can return.
pub type Task<'a, T> = std::pin::Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// Locks a mutex under which no user's code runs, so that its poison means nothing new.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
