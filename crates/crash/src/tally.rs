//! What the lab has covered.

use crate::persistence::Effect;
use crate::session::Session;
use crate::workload::Op;
use nvstore_emulator::Site;
use nvstore_emulator::sim::Step;
use nvstore_engine_core::Config;
use std::collections::{BTreeMap, HashSet};

/// How one flush, fence or sync in an engine's source was used, in runs with no crash or fault.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct SiteUse {
    /// `"flush"`, `"fence"` or `"sync"`.
    pub kind: &'static str,
    /// Calls.
    pub calls: u64,
    /// Lines that it flushed though they were clean.
    pub clean_lines: u64,
    /// Calls that made nothing durable.
    pub ordered_nothing: u64,
}

/// Running totals for one engine.
#[derive(Debug, Default)]
pub struct Tally {
    /// Moments at which the power was cut or the process killed.
    pub crash_points: u64,
    /// How often each kind of rare work, and each kind of mishap, was reached.
    pub reached: BTreeMap<&'static str, u64>,
    /// Every flush, fence and sync that was called.
    pub sites: BTreeMap<Site, SiteUse>,
    states: HashSet<u64>,
}

impl Tally {
    /// Stores with distinct bytes that were recovered and checked.
    pub fn states(&self) -> u64 {
        self.states.len() as u64
    }

    pub(crate) fn count_state(&mut self, fingerprint: u64) {
        self.states.insert(fingerprint);
    }

    pub(crate) fn reach(&mut self, what: &'static str, times: u64) {
        *self.reached.entry(what).or_default() += times;
    }

    pub(crate) fn count_work(&mut self, session: &Session, ops: &[Op], config: &Config) {
        session.events.iter().for_each(|&(what, times)| self.reach(what, times));
        self.reach("creation", 1);
        for transaction in ops.split_inclusive(|op| !op.is_write()) {
            let len = |op: &Op| match op {
                Op::Put(_, data) | Op::Patch(_, _, data) => data.len,
                _ => 0,
            };
            let is_large = transaction.iter().map(len).sum::<usize>() > config.log_size;
            let end = transaction.last().copied();
            self.reach("larger than the log", u64::from(is_large && end != Some(Op::Rollback)));
            self.reach("rollback", u64::from(end == Some(Op::Rollback)));
            self.reach("group commit", u64::from(end == Some(Op::Commit)));
        }
    }

    pub(crate) fn count_site(&mut self, site: Site, step: &Step, effect: Option<Effect>) {
        let kind = match step {
            Step::Flush { .. } => "flush",
            Step::Fence { .. } => "fence",
            _ => "sync",
        };
        let clean_lines = if let Some(Effect::CleanLines(lines)) = effect { lines } else { 0 };
        let ordered_nothing = u64::from(effect == Some(Effect::OrderedNothing));
        self.add_site(
            site,
            SiteUse { kind, calls: effect.is_some().into(), clean_lines, ordered_nothing },
        );
    }

    pub(crate) fn add_site(&mut self, site: Site, more: SiteUse) {
        let used = self.sites.entry(site).or_default();
        // A fence is a sync on a disk. The name that it has in the source sorts first.
        used.kind = if used.kind.is_empty() { more.kind } else { used.kind.min(more.kind) };
        used.calls += more.calls;
        used.clean_lines += more.clean_lines;
        used.ordered_nothing += more.ordered_nothing;
    }
}
