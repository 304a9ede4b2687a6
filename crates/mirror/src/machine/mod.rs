//! The protocol of one node, as a state machine. It is told of frames and of the time, and is asked
//! for frames. It has no socket, clock or thread.
//!
//! Three rules make failover safe in the sync modes:
//!
//! - A primary confirms a commit only once the mirror that its roles name has logged it.
//! - A node makes new roles durable before it acts on them, and takes no point of an older term.
//!   So the mirror, by being promoted, ends its primary's confirmations.
//! - Each epoch starts with a point of its own. A mirror that has it has all that was confirmed
//!   before, and no other node is promoted without force.

mod copy;
mod feed;
mod follow;
mod lead;
mod report;
mod succession;
mod tail;

pub use feed::FeedId;
pub use lead::Ticket;

use crate::replica::Replica;
use crate::roles::{Member, Roles};
use crate::{Config, Position};
use feed::Feed;
use follow::Upstream;
use lead::Lead;
use nvstore_emulator::Result;
use nvstore_net::Address;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;
use tail::Tail;

/// Heartbeats in a failure timeout.
const BEATS: u32 = 5;

pub struct Machine {
    config: Arc<Config>,
    pub me: Member,
    pub replica: Replica,
    has_coordinator: bool,
    now: Duration,
    tail: Tail,
    lead: Option<Lead>,
    feeds: BTreeMap<FeedId, Feed>,
    feeds_opened: u64,
    upstream: Option<Upstream>,
    /// When the node that feeds this one was last heard.
    upstream_heard: Duration,
    /// For each other node, when it was last asked and what it said.
    answers: BTreeMap<Address, (Duration, Member)>,
    /// Whether a store or region is open on the files, so that they must not be changed here.
    pub is_lent: bool,
    /// Whether only that keeps this node from asking to be fed.
    awaits_files: bool,
    /// Read by the primary's regions at every flush.
    pub skips_flushes: Arc<AtomicBool>,
    events: VecDeque<String>,
    /// What last went wrong with each other party.
    troubles: BTreeMap<String, String>,
    streamed_bytes: u64,
    copied_bytes: u64,
}

impl Machine {
    pub fn new(config: Arc<Config>, me: Member, replica: Replica, has_coordinator: bool) -> Self {
        Self {
            config,
            me,
            tail: Tail::after(replica.position().unwrap_or_default()),
            replica,
            has_coordinator,
            now: Duration::ZERO,
            lead: None,
            feeds: BTreeMap::new(),
            feeds_opened: 0,
            upstream: None,
            upstream_heard: Duration::ZERO,
            answers: BTreeMap::new(),
            is_lent: false,
            awaits_files: false,
            skips_flushes: Arc::default(),
            events: VecDeque::new(),
            troubles: BTreeMap::new(),
            streamed_bytes: 0,
            copied_bytes: 0,
        }
    }

    pub fn now(&self) -> Duration {
        self.now
    }

    pub fn roles(&self) -> Option<&Roles> {
        self.replica.roles.as_ref()
    }

    pub fn head(&self) -> Position {
        self.tail.head()
    }

    /// Lets `elapsed` pass. The caller leaves out time in which it could not listen.
    pub fn tick(&mut self, elapsed: Duration) {
        self.now += elapsed;
        if self.replica.ensure_sound().is_err() {
            self.stop_leading();
            self.close_upstream();
            return self.feeds.clear();
        }
        self.tick_feeds();
        self.tick_upstream();
        let outcome = self.tick_lead().and_then(|()| self.catch_up());
        self.note_outcome("the node's files", &outcome);
    }

    /// Brings the files up to the log, unless they are in use.
    pub fn catch_up(&mut self) -> Result<()> {
        if self.is_lent || self.replica.is_applied() { Ok(()) } else { self.replica.apply() }
    }

    fn since(&self, moment: Duration) -> Duration {
        self.now.saturating_sub(moment)
    }

    fn timeout(&self) -> Duration {
        self.config.failure_timeout
    }

    fn push_point(&mut self, position: Position, body: &[u8]) {
        self.tail.push(position, body);
        let sent = self.feeds.values().map(|feed| feed.needs_after());
        let unapplied = self.replica.applied_position().filter(|_| self.lead.is_none());
        let needed = sent.chain(unapplied.map(|position| position.number)).min();
        self.tail.trim(self.config.max_lag, needed.unwrap_or(u64::MAX));
    }
}
