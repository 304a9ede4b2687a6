//! The primary's part: makes sync points, and says when they are confirmed.

use super::Machine;
use super::tail::Tail;
use crate::replica::Holding;
use crate::roles::Roles;
use crate::{Config, Mode, Position, point};
use nvstore_emulator::{Change, Error, Result};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

/// A larger commit goes as several points. Without the last of them, recovery drops it whole.
const POINT: u64 = 1 << 20;

pub struct Lead {
    pub run: u64,
    /// Changes that no point holds yet.
    pending: Vec<u8>,
    was_pending: bool,
    confirmed: u64,
    /// The point with which it began the present epoch.
    epoch_start: u64,
    /// Until then, a primary with no mirror waits for one.
    alone_from: Duration,
    /// When the mirror was last up to date, or getting there.
    pub mirror_progress: Duration,
    pub is_closing: bool,
}

/// A commit that is waiting to be confirmed.
#[derive(Debug, Clone, Copy)]
pub struct Ticket {
    run: u64,
    number: u64,
    issued: Duration,
}

impl Config {
    pub(crate) fn point_size(&self) -> usize {
        POINT.min(self.log_size / 16) as usize
    }
}

impl Machine {
    /// Whether this node should open its files for writing.
    pub fn is_due_to_lead(&self) -> bool {
        let is_founder = self.roles().is_some_and(|roles| roles.epoch.term == 1)
            && self.replica.holding == Holding::Nothing;
        let is_fit = (self.replica.is_whole() || is_founder) && self.replica.ensure_sound().is_ok();
        self.lead.is_none() && self.is_named_primary() && is_fit
    }

    pub fn is_named_primary(&self) -> bool {
        self.roles().is_some_and(|roles| roles.primary.id == self.me.id)
    }

    pub fn run(&self) -> Option<u64> {
        self.lead.as_ref().map(|lead| lead.run)
    }

    /// Lends the files, which nobody has, for writing. Returns the number of the run.
    pub fn begin_leading(&mut self) -> Result<u64> {
        self.catch_up()?;
        let (run, known) = (self.replica.data().entropy(), self.replica.position());
        self.replica.hand_over()?;
        if known != Some(self.head()) {
            self.tail = Tail::after(Position { run, ..Position::default() });
        }
        self.feeds.clear();
        self.skips_flushes.store(false, SeqCst);
        self.lead = Some(Lead {
            run,
            pending: Vec::new(),
            was_pending: false,
            confirmed: 0,
            epoch_start: 0,
            alone_from: Duration::ZERO,
            mirror_progress: self.now,
            is_closing: false,
        });
        self.is_lent = true;
        self.begin_epoch();
        Ok(run)
    }

    pub fn stop_leading(&mut self) {
        if self.lead.take().is_some() {
            self.feeds.clear();
            self.tail = Tail::after(self.replica.position().unwrap_or_default());
        }
    }

    pub fn stop_leading_unless_closing(&mut self) {
        if self.lead.as_ref().is_some_and(|lead| !lead.is_closing) {
            self.stop_leading();
        }
    }

    /// Refuses new transactions, and lets those under way finish.
    pub fn begin_closing(&mut self) {
        self.lead.iter_mut().for_each(|lead| lead.is_closing = true);
    }

    /// Notes where the files stand, so that no follower needs a copy after a restart. Nothing is
    /// open on them.
    pub fn finish_closing(&mut self) -> Result<()> {
        self.cut();
        if self.lead.take().is_none() {
            return self.catch_up();
        }
        self.replica.flush_everything()?;
        self.replica.declare(Holding::At(self.head()))
    }

    pub(super) fn begin_epoch(&mut self) {
        self.cut();
        let (now, has_backups) = (self.now, self.config.nodes.len() > 2);
        let grace = if has_backups { self.timeout() } else { Duration::ZERO };
        if let Some(lead) = &mut self.lead {
            (lead.alone_from, lead.mirror_progress) = (now + grace, now);
            lead.epoch_start = self.tail.head().number + 1;
            self.publish(&[]);
        }
    }

    /// Takes a change that the store of this run has made. Says whether it has filled a point.
    pub fn record(&mut self, run: u64, name: &str, change: Change) -> bool {
        let stands_alone = point::changes_a_name(change);
        if stands_alone {
            self.cut();
        }
        let Some(lead) = self.lead.as_mut().filter(|lead| lead.run == run) else { return false };
        point::push(&mut lead.pending, name, change);
        let is_full = lead.pending.len() >= self.config.point_size();
        if is_full || stands_alone {
            self.cut();
        }
        is_full
    }

    /// Makes a point of the pending changes, if there are any.
    pub fn cut(&mut self) {
        let Some(lead) = self.lead.as_mut().filter(|lead| !lead.pending.is_empty()) else { return };
        let mut body = std::mem::take(&mut lead.pending);
        lead.was_pending = false;
        self.publish(&body);
        body.clear();
        self.lead.iter_mut().for_each(|lead| lead.pending = std::mem::take(&mut body));
    }

    fn next_position(&self) -> Option<Position> {
        let (epoch, run) = (self.roles()?.epoch, self.run()?);
        Some(Position { epoch, run, number: self.head().number + 1 })
    }

    fn publish(&mut self, body: &[u8]) {
        if let Some(position) = self.next_position() {
            self.push_point(position, body);
            self.confirm();
        }
    }

    /// Stores a plain region's ranges, atomically unless flushes are skipped, and makes them a point.
    pub fn sync_ranges(&mut self, run: u64, body: &[u8]) -> Result<()> {
        self.admit(run)?;
        self.cut();
        match self.next_position().filter(|_| self.replica.holding != Holding::Unflushed) {
            Some(position) => {
                let stored =
                    self.replica.append(position, body).and_then(|()| self.replica.apply());
                // The files may now differ from every point, which only reopening mends.
                stored.inspect_err(|_| self.stop_leading()).map_err(Error::in_doubt)?;
            }
            None => self.replica.apply_unflushed(body).inspect_err(|_| self.stop_leading())?,
        }
        self.publish(body);
        Ok(())
    }

    /// Refuses a transaction that has no prospect of being confirmed.
    pub fn admit(&self, run: u64) -> Result<()> {
        match &self.lead {
            Some(lead) if lead.run != run => Err(reopened()),
            Some(lead) if !lead.is_closing && !self.is_stalled(lead) => Ok(()),
            _ => Err(Error::Unavailable(self.describe())),
        }
    }

    pub(super) fn is_stalled(&self, lead: &Lead) -> bool {
        let is_waiting = match self.roles() {
            Some(roles) if roles.mode == Mode::Async => false,
            Some(roles) => roles.mirror.is_some() || !self.config.alone,
            None => true,
        };
        is_waiting && self.since(lead.mirror_progress) > self.config.patience
    }

    /// Whether a commit would be confirmed without waiting for a node to come.
    pub(super) fn is_confirming(&self) -> bool {
        let has_all_it_needs = |roles: &Roles| match &roles.mirror {
            _ if roles.mode == Mode::Async => true,
            Some(_) => self.mirror_feed().is_some_and(|feed| feed.acked.is_some()),
            None => self.config.alone,
        };
        self.run().is_some_and(|run| self.admit(run).is_ok())
            && self.roles().is_some_and(has_all_it_needs)
    }

    /// Ends a sync point, for a commit to wait for. One that has changed nothing gets a point too, or
    /// a deposed primary could vouch for what it had read.
    pub fn commit(&mut self, run: u64) -> Ticket {
        match self.lead.as_ref().filter(|lead| lead.run == run) {
            Some(lead) if lead.pending.is_empty() => self.publish(&[]),
            _ => self.cut(),
        }
        self.ticket(run)
    }

    /// For the last point so far.
    pub fn ticket(&self, run: u64) -> Ticket {
        Ticket { run, number: self.head().number, issued: self.now }
    }

    /// The same for a writer that only needs the followers to be near.
    pub fn ticket_for_room(&self, run: u64) -> Ticket {
        Ticket { run, number: 0, issued: self.now }
    }

    /// `None` while the commit has to wait.
    pub fn outcome(&self, ticket: Ticket) -> Option<Result<()>> {
        let is_late = self.since(ticket.issued) > self.config.patience;
        match self.lead.as_ref().filter(|lead| lead.run == ticket.run) {
            Some(lead) if lead.confirmed >= ticket.number => {
                (is_late || !self.is_lagging()).then_some(Ok(()))
            }
            Some(_) if !is_late => None,
            _ => Some(Err(Error::Unconfirmed(self.describe()))),
        }
    }

    /// Moves the confirmed point as far as the roles and the acknowledgements allow.
    pub(super) fn confirm(&mut self) {
        let (Some(lead), Some(roles)) = (&self.lead, self.roles()) else { return };
        let reached = match &roles.mirror {
            _ if roles.mode == Mode::Async => self.head().number,
            Some(_) => self.mirror_feed().and_then(|feed| feed.acked).unwrap_or(0),
            None if self.config.alone && self.now >= lead.alone_from => {
                if self.replica.holding == Holding::Unflushed { 0 } else { self.head().number }
            }
            None => 0,
        };
        let reached =
            if roles.mode == Mode::Broadcast { reached.min(self.acked_by_all()) } else { reached };
        self.lead.iter_mut().for_each(|lead| lead.confirmed = lead.confirmed.max(reached));
    }

    pub(super) fn tick_lead(&mut self) -> Result<()> {
        let progress = self.mirror_feed().map(|feed| feed.progress);
        let acked = self.mirror_feed().and_then(|feed| feed.acked);
        let is_mirrored = self.lead.as_ref().is_some_and(|lead| acked >= Some(lead.epoch_start));
        let may_skip = is_mirrored && self.roles().is_some_and(|roles| roles.mode == Mode::Sync);
        let Some(lead) = &mut self.lead else { return Ok(()) };
        lead.mirror_progress = lead.mirror_progress.max(progress.unwrap_or_default());
        // Writes that no commit follows, such as those of a recovery or a compaction.
        if std::mem::replace(&mut lead.was_pending, !lead.pending.is_empty()) {
            self.cut();
        }
        match (may_skip, self.replica.holding == Holding::Unflushed) {
            (true, false) => {
                self.replica.declare(Holding::Unflushed)?;
                self.skips_flushes.store(true, SeqCst);
            }
            (false, true) => {
                self.skips_flushes.store(false, SeqCst);
                self.replica.flush_everything()?;
            }
            _ => {}
        }
        self.confirm();
        Ok(())
    }
}

fn reopened() -> Error {
    Error::Unavailable(
        "the node has reopened its data since this handle was made; ask it again".into(),
    )
}
