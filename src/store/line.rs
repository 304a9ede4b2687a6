//! Lets writers that are in line for one lock share a sync.
//!
//! A writer with others behind it hands the lock on and waits, and the last one syncs for all.
//! Writers that a sync has just released are about to come back, or the first to return would always
//! sync alone. So the group stays open until as many have joined. One member *lingers* meanwhile,
//! with the lock free, and syncs if they do not come.

use crate::{Error, Result};
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

/// The most commits that wait for one sync.
const LARGEST_GROUP: usize = 128;

/// Lingering takes a processor, and lasts as long as the last sync did, up to this.
const LONGEST_LINGER: Duration = Duration::from_micros(250);

/// The first and the longest pause of a member that has lingered in vain, and finds the lock taken.
const PAUSES: [Duration; 2] = [Duration::from_micros(100), Duration::from_millis(2)];

#[derive(Default)]
pub struct Line {
    queued: AtomicUsize,
    /// How many writers the last sync served or kept waiting.
    expected: AtomicUsize,
    linger_ns: AtomicU64,
}

/// The commits that are waiting for the next sync.
#[derive(Default)]
pub struct Group {
    shared: Option<Arc<Shared>>,
    has_lingerer: bool,
}

#[derive(Default)]
struct Shared {
    is_syncing: AtomicBool,
    outcome: OnceLock<Result<()>>,
}

/// A commit's place in a group, from which it learns how the sync went.
pub struct Place {
    shared: Arc<Shared>,
    linger: Option<Duration>,
}

impl Line {
    /// Stands in line while `lock` waits. The caller then has to join the group or end it.
    pub fn queue<Guard>(&self, lock: impl FnOnce() -> Guard) -> Guard {
        self.queued.fetch_add(1, Relaxed);
        let guard = lock();
        self.queued.fetch_sub(1, Relaxed);
        guard
    }

    /// A place in the group, if the holder of the lock can leave its sync to another.
    pub fn join(&self, group: &mut Group) -> Option<Place> {
        let (size, is_followed) = (group.len() + 1, self.queued.load(Relaxed) > 0);
        if size >= LARGEST_GROUP || !is_followed && size >= self.expected.load(Relaxed) {
            return None;
        }
        let lingers = !is_followed && !std::mem::replace(&mut group.has_lingerer, true);
        let linger = lingers.then(|| Duration::from_nanos(self.linger_ns.load(Relaxed)));
        Some(Place { shared: Arc::clone(group.shared.get_or_insert_default()), linger })
    }

    /// Runs the `sync` that serves the holder of the lock and `group`.
    pub fn serve(&self, group: &Group, sync: impl FnOnce() -> Result<()>) -> Result<()> {
        group.shared.iter().for_each(|shared| shared.is_syncing.store(true, Relaxed));
        let start = Instant::now();
        let outcome = sync();
        self.linger_ns.store(start.elapsed().min(LONGEST_LINGER).as_nanos() as u64, Relaxed);
        self.expected.store(group.len() + 1 + self.queued.load(Relaxed), Relaxed);
        outcome
    }
}

impl Group {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.shared.is_none()
    }

    fn len(&self) -> usize {
        self.shared.as_ref().map_or(0, |shared| Arc::strong_count(shared) - 1)
    }

    /// Tells every commit how its sync went.
    #[inline]
    pub fn end(&mut self, outcome: &Result<()>) {
        if let Some(shared) = self.shared.take() {
            self.has_lingerer = false;
            shared.outcome.get_or_init(|| outcome.as_ref().map_err(Error::duplicate).copied());
        }
    }
}

/// Only an engine's panic drops a group that has not ended.
impl Drop for Group {
    #[inline]
    fn drop(&mut self) {
        if !self.is_empty() {
            self.end(&Err(Error::Poisoned));
        }
    }
}

impl Place {
    /// Ends with the outcome of the group's sync. Or, if it has lingered in vain, leaves the group and
    /// goes on with the lock: the caller then has to sync.
    ///
    /// It never blocks on the lock, whose next holder could keep it long after the sync.
    pub fn wait<Guard>(
        self,
        try_lock: impl Fn() -> Option<Guard>,
        group_in: impl Fn(&Guard) -> &Group,
    ) -> ControlFlow<Result<()>, Guard> {
        let Self { shared, linger } = self;
        if let Some(linger) = linger {
            let is_served = || shared.is_syncing.load(Relaxed) || shared.outcome.get().is_some();
            yield_until(linger, is_served);
            let [mut pause, longest_pause] = PAUSES;
            while !is_served() {
                let Some(guard) = try_lock() else {
                    std::thread::sleep(pause);
                    pause = longest_pause.min(pause * 5 / 4);
                    continue;
                };
                match &group_in(&guard).shared {
                    Some(open) if Arc::ptr_eq(open, &shared) => {
                        return ControlFlow::Continue(guard);
                    }
                    _ => break,
                }
            }
        }
        ControlFlow::Break(shared.outcome.wait().as_ref().map_err(Error::duplicate).copied())
    }
}

/// Lets other threads run until `is_done`, for `patience` at most.
pub fn yield_until(patience: Duration, is_done: impl Fn() -> bool) {
    let mut since = None;
    while !is_done() && since.get_or_insert_with(Instant::now).elapsed() < patience {
        std::thread::yield_now();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::Mutex;

    fn expecting(writers: usize) -> Line {
        Line { expected: writers.into(), ..Line::default() }
    }

    #[test]
    fn the_last_writer_that_is_expected_syncs_for_all() {
        let (line, mut group) = (expecting(3), Group::default());
        let places = [(); 2].map(|()| line.join(&mut group).unwrap());
        assert!(line.join(&mut group).is_none());
        let outcome = line.serve(&group, || Err(Error::Full));
        group.end(&outcome);
        for place in places {
            let waited = place.wait(|| Some(Group::default()), |group| group);
            assert!(matches!(waited, ControlFlow::Break(Err(Error::Full))));
        }
    }

    #[test]
    fn one_member_takes_the_sync_over_if_the_others_do_not_come() {
        let (line, group) = (expecting(5), Mutex::new(Group::default()));
        let [first, second] = [(); 2].map(|()| line.join(&mut group.lock().unwrap()).unwrap());
        assert!(second.linger.is_none());
        let waited = first.wait(|| group.try_lock().ok(), |group| group);
        line.serve(&waited.continue_value().unwrap(), || Ok(())).unwrap();
        assert_eq!(line.expected.load(Relaxed), 2);
    }
}
