//! Numbers the deferred commits, and knows how many of them are durable.
//!
//! They wait for a sync exactly as the commits of a group do, only without their writers. One sync
//! serves all that came before it, so the durable ones are always the first.

use super::{Identity, Store};
use crate::{Error, Result, Ticket};
use nvstore_engine_core::Protocol;
use std::sync::atomic::{AtomicU64, Ordering};

/// The window under a protocol that names none: the largest that the paper on loose ordering tries.
const USUAL_WINDOW: u64 = 32;

/// It changes only while all partitions are locked.
pub struct Window {
    size: u64,
    store: Identity,
    issued: AtomicU64,
    durable: AtomicU64,
}

impl Window {
    pub fn new(protocol: Protocol, store: Identity) -> Self {
        let size = protocol.degree().map_or(USUAL_WINDOW, |degree| degree.get().into());
        Self { size, store, issued: AtomicU64::new(0), durable: AtomicU64::new(0) }
    }

    pub fn issue(&self) -> Ticket {
        Ticket { store: self.store, number: self.issued.fetch_add(1, Ordering::Relaxed) + 1 }
    }

    pub fn durable(&self) -> Ticket {
        Ticket { store: self.store, number: self.durable.load(Ordering::Acquire) }
    }

    pub fn is_empty(&self) -> bool {
        self.waiting() == 0
    }

    pub fn is_full(&self) -> bool {
        self.waiting() >= self.size
    }

    /// A sync has served every commit so far.
    pub fn close(&self) {
        self.durable.store(self.issued.load(Ordering::Relaxed), Ordering::Release);
    }

    fn waiting(&self) -> u64 {
        self.issued.load(Ordering::Relaxed) - self.durable().number
    }
}

impl Store {
    pub fn durable_ticket(&self) -> Ticket {
        self.window.durable()
    }

    pub fn wait_durable(&self, ticket: Ticket) -> Result<()> {
        if ticket.store != self.identity {
            let cause = "the ticket is from another store, or from before this one was opened";
            return Err(Error::Invalid(cause.into()));
        }
        if ticket <= self.durable_ticket() {
            return Ok(());
        }
        self.identity.ensure_outside()?;
        self.lock_all().map(drop)
    }
}
