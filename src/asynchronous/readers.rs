//! Threads that look keys up for tasks.
//!
//! Waking a thread costs many times what a lookup does, so lookups queue, and one thread takes them
//! one after another. But any lookup may wait for a disk or a writer. So while some are queued a
//! second thread watches, takes any that has waited for [`PATIENCE`], and calls a third to watch.
//!
//! The threads are the store's own, because its handles may be used from several runtimes.

use super::batch::Queued;
use crate::{Error, Result, Table};
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

/// The most lookups that are queued or under way, cancelled ones included.
const MOST_LOOKUPS: usize = 256;
const MOST_THREADS: usize = 64;

const PATIENCE: Duration = Duration::from_micros(250);

/// A thread that has had nothing to do for this long ends.
const IDLE: Duration = Duration::from_secs(5);

type Found = Result<Option<Vec<u8>>>;

pub struct Readers {
    shared: Arc<Shared>,
    places: Arc<Semaphore>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    call: Condvar,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Lookup>,
    /// How many lookups have been taken, and whether the last is still under way.
    taken: u64,
    is_busy: bool,
    threads: usize,
    /// Threads that wait for a call, the watching one included.
    waiting: usize,
    is_watched: bool,
    /// Whether a thread is on its way to look at the queue.
    is_called: bool,
    is_closed: bool,
}

struct Lookup {
    key: Vec<u8>,
    since: Instant,
    caller: oneshot::Sender<thread::Result<Found>>,
    table: Table,
    /// After the table, so that the writing thread has the store's last handle.
    _keeps_open: mpsc::Sender<Queued>,
    _place: OwnedSemaphorePermit,
}

impl Readers {
    pub fn new() -> Self {
        Self { shared: Arc::default(), places: Arc::new(Semaphore::new(MOST_LOOKUPS)) }
    }

    pub async fn get(&self, table: &Table, key: Vec<u8>, writes: &mpsc::Sender<Queued>) -> Found {
        let place = self.places.clone().acquire_owned().await;
        let (caller, answer) = oneshot::channel();
        self.shared.push(Lookup {
            key,
            since: Instant::now(),
            caller,
            table: table.clone(),
            _keeps_open: writes.clone(),
            _place: place.expect("the semaphore is never closed"),
        });
        let outcome = answer.await.expect("a lookup is answered while its caller waits");
        outcome.unwrap_or_else(|panic| resume_unwind(panic))
    }
}

impl Drop for Readers {
    fn drop(&mut self) {
        self.shared.state().is_closed = true;
        self.shared.call.notify_all();
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        nvstore_emulator::lock(&self.state)
    }

    fn push(self: &Arc<Self>, lookup: Lookup) {
        let mut state = self.state();
        state.queue.push_back(lookup);
        self.attend(state);
    }

    /// Unlocks, having made sure that a thread will soon look at what is queued.
    fn attend(self: &Arc<Self>, mut state: MutexGuard<State>) {
        if state.queue.is_empty() || state.is_called || state.is_busy && state.is_watched {
            return;
        }
        if state.waiting > 0 {
            state.is_called = true;
            drop(state);
            self.call.notify_one();
        } else if state.threads < MOST_THREADS {
            let (shared, builder) = (self.clone(), thread::Builder::new());
            match builder.name("nvstore-reader".into()).spawn(move || shared.serve()) {
                Ok(_) => (state.threads, state.is_called) = (state.threads + 1, true),
                Err(cause) if state.threads == 0 => {
                    let error = Error::io("start a reading thread", cause);
                    let refuse = |lookup: Lookup| lookup.caller.send(Ok(Err(error.duplicate())));
                    state.queue.drain(..).map(refuse).for_each(drop);
                }
                // The threads that there are will get to it.
                Err(_) => {}
            }
        }
    }

    fn serve(self: Arc<Self>) {
        let (mut state, mut is_idle) = (self.state(), false);
        state.is_called = false;
        loop {
            let is_free = !state.is_busy;
            let is_due = |lookup: &mut Lookup| is_free || lookup.since.elapsed() >= PATIENCE;
            if let Some(lookup) = state.queue.pop_front_if(is_due) {
                let number = state.taken + 1;
                (state.taken, state.is_busy, is_idle) = (number, true, false);
                self.attend(state);
                let outcome = lookup.run();
                state = self.state();
                state.is_busy &= state.taken != number;
                // A caller that comes straight back for more need wake nobody.
                state.is_called = true;
                drop(state);
                lookup.answer(outcome);
                state = self.state();
                state.is_called = false;
                continue;
            }
            let watches = !state.queue.is_empty() && !state.is_watched;
            if !watches && (is_idle || state.is_closed) {
                state.threads -= 1;
                return;
            }
            (state.waiting, state.is_watched) = (state.waiting + 1, state.is_watched || watches);
            let woken = self.call.wait_timeout(state, if watches { PATIENCE } else { IDLE });
            let (relocked, wait) = woken.unwrap_or_else(PoisonError::into_inner);
            (state, is_idle) = (relocked, wait.timed_out() && !watches);
            (state.waiting, state.is_called) = (state.waiting - 1, false);
            state.is_watched &= !watches;
        }
    }
}

impl Lookup {
    fn run(&self) -> thread::Result<Found> {
        match self.caller.is_closed() {
            true => Ok(Ok(None)),
            false => catch_unwind(AssertUnwindSafe(|| self.table.get(&self.key))),
        }
    }

    fn answer(self, outcome: thread::Result<Found>) {
        // The caller may have gone.
        let _ = self.caller.send(outcome);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Db;
    use std::task::{Context, Waker};

    #[test]
    fn lookups_that_wait_hold_up_no_other_and_are_bounded() -> Result<()> {
        let directory = tempfile::tempdir().unwrap();
        // Two stores stand for two partitions, of which a test cannot lock just one.
        let [locked, free] = ["a", "b"].map(|name| Db::open(directory.path().join(name)).unwrap());
        free.put("key", "free")?;
        let (readers, (writes, _)) = (Readers::new(), mpsc::channel(1));
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let start = |table| {
            let mut lookup = Box::pin(readers.get(table, b"key".into(), &writes));
            assert!(lookup.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
            lookup
        };
        let waiting = locked.write(|tx| {
            tx.put("key", "locked")?;
            let waiting = Vec::from_iter((0..8).map(|_| start(&locked)));
            let found = runtime.block_on(readers.get(&free, b"key".into(), &writes))?;
            assert_eq!(found.unwrap(), b"free");

            let more = Vec::from_iter((0..2 * MOST_LOOKUPS).map(|_| start(&locked)));
            let state = readers.shared.state();
            assert!(state.queue.len() <= MOST_LOOKUPS && state.threads <= MOST_THREADS);
            drop((state, more));
            Ok::<_, Error>(waiting)
        })?;
        for lookup in waiting {
            assert_eq!(runtime.block_on(lookup)?.unwrap(), b"locked");
        }
        Ok(())
    }
}
