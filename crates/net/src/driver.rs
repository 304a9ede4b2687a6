//! A runtime that is run by whoever is waiting for it.
//!
//! Handing a request to another thread and being woken with the answer costs as much as the round
//! trip itself. So a thread that blocks on a future runs all of the runtime's tasks meanwhile, and
//! a background thread runs them only when no such *visitor* has come for a moment.

use crate::{Error, Result, brief_polls, lock};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::Notify;

/// Tasks may go unattended for twice this after the last visitor has left.
const NAP: Duration = Duration::from_millis(1);

/// Microseconds for which tasks may wait between visits, or for visitors that never wait themselves.
const MOMENT: u64 = 50;

/// After two answers in a row have outlasted their polls, one is not polled for. That doubles with each
/// further miss, up to this many. The first of a burst is often late, and says little about the next.
const MOST_RESTS: usize = 32;

/// A single-threaded tokio runtime for programs that are not async.
pub struct Driver {
    shared: Arc<Shared>,
    background: Thread,
    is_attentive: bool,
    joined: Mutex<Option<JoinHandle<()>>>,
}

struct Shared {
    /// `None` only while it is being dropped.
    runtime: Option<Runtime>,
    step_aside: Notify,
    is_in_background: AtomicBool,
    is_wanted: AtomicBool,
    is_stopped: AtomicBool,
    arrivals: AtomicUsize,
    departures: AtomicUsize,
    /// Threads that wait and cannot run the runtime, because they are inside one.
    dependants: AtomicUsize,
    rests: AtomicUsize,
    next_rests: AtomicUsize,
    born: Instant,
    /// Microseconds from then until a visitor last left, and last gave the tasks a turn.
    left_at: AtomicU64,
    attended_at: AtomicU64,
}

impl Driver {
    /// Starts the background thread, with this name.
    pub fn start(name: &str) -> Result<Self> {
        let failed = |cause| Error::io("start the network's thread", cause);
        let runtime = Builder::new_current_thread().enable_all().build().map_err(failed)?;
        let shared = Arc::new(Shared {
            runtime: Some(runtime),
            step_aside: Notify::new(),
            is_in_background: false.into(),
            is_wanted: false.into(),
            is_stopped: false.into(),
            arrivals: 0.into(),
            departures: 0.into(),
            dependants: 0.into(),
            rests: 0.into(),
            next_rests: 0.into(),
            born: Instant::now(),
            left_at: 0.into(),
            attended_at: 0.into(),
        });
        let own = shared.clone();
        let joined = thread::Builder::new().name(name.into()).spawn(move || own.attend());
        let joined = joined.map_err(failed)?;
        Ok(Self {
            shared,
            is_attentive: false,
            background: joined.thread().clone(),
            joined: Mutex::new(Some(joined)),
        })
    }

    /// For a node that others wait for: unless visitors come back to back, the background thread
    /// takes over as soon as each has left.
    #[must_use]
    pub fn attentive(mut self) -> Self {
        self.is_attentive = true;
        self
    }

    /// Runs `work` to its end. Any thread may call this but one that is in a task of this runtime.
    pub fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        let shared = &*self.shared;
        if Handle::try_current().is_ok() {
            let _inside = shared.runtime().enter();
            shared.dependants.fetch_add(1, SeqCst);
            self.rouse();
            let outcome = pollster::block_on(tokio::task::unconstrained(work));
            shared.dependants.fetch_sub(1, SeqCst);
            return outcome;
        }
        shared.arrivals.fetch_add(1, SeqCst);
        if shared.is_in_background.load(SeqCst) && shared.dependants.load(SeqCst) == 0 {
            shared.step_aside.notify_one();
        }
        let is_sporadic = shared.since(&shared.left_at) > MOMENT;
        let outcome = shared.runtime().block_on(shared.visit(work));
        shared.left_at.store(shared.clock(), SeqCst);
        shared.departures.fetch_add(1, SeqCst);
        if shared.dependants.load(SeqCst) > 0 || is_sporadic && self.is_attentive {
            self.rouse();
        }
        outcome
    }

    /// The same for an answer that is due within a round trip. It polls for a moment first,
    /// unless that has lately been in vain.
    pub fn block_on_answer<T>(&self, work: impl Future<Output = T>) -> T {
        let Shared { rests, next_rests, .. } = &*self.shared;
        let is_resting = rests.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok();
        let may_poll = !is_resting && Handle::try_current().is_err();
        let Some(polls) = may_poll.then(brief_polls).flatten() else { return self.block_on(work) };
        let due = next_rests.swap(0, SeqCst);
        let poll_for_a_moment = async {
            for () in polls {
                tokio::task::yield_now().await;
            }
            rests.store(due, SeqCst);
            next_rests.store((2 * due).clamp(1, MOST_RESTS), SeqCst);
            std::future::pending().await
        };
        self.block_on(async {
            tokio::select! {
                biased;
                answer = work => answer,
                never = poll_for_a_moment => never,
            }
        })
    }

    /// Makes the next visit count as back to back with the last. The caller [rouses](Driver::rouse)
    /// when its visits end.
    pub fn carry_on(&self) {
        self.shared.left_at.store(self.shared.clock(), SeqCst);
    }

    /// Has the background thread take over now, for work that nobody is going to wait for.
    pub fn rouse(&self) {
        if !self.shared.is_in_background.load(SeqCst) && !self.shared.is_wanted.swap(true, SeqCst) {
            self.background.unpark();
        }
    }

    /// Ends the background thread. Tasks then run only for visitors.
    pub fn stop(&self) {
        self.shared.is_stopped.store(true, SeqCst);
        self.shared.step_aside.notify_one();
        self.background.unpark();
        if thread::current().id() != self.background.id() {
            // Its panic has been reported already.
            _ = lock(&self.joined).take().map(JoinHandle::join);
        }
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Shared {
    fn runtime(&self) -> &Runtime {
        self.runtime.as_ref().expect("it is taken only on drop")
    }

    fn clock(&self) -> u64 {
        self.born.elapsed().as_micros() as u64
    }

    fn since(&self, moment: &AtomicU64) -> u64 {
        self.clock().saturating_sub(moment.load(SeqCst))
    }

    async fn visit<T>(&self, work: impl Future<Output = T>) -> T {
        let (mut work, mut polls) = (std::pin::pin!(work), 0);
        let counted = std::future::poll_fn(|context| {
            polls += 1;
            work.as_mut().poll(context)
        });
        let outcome = counted.await;
        if polls > 1 {
            self.attended_at.store(self.clock(), SeqCst);
        } else if self.since(&self.attended_at) > MOMENT {
            // One turn finds the sockets that are ready, and the next runs their tasks.
            tokio::task::yield_now().await;
            tokio::task::yield_now().await;
            self.attended_at.store(self.clock(), SeqCst);
        }
        outcome
    }

    fn attend(&self) {
        while !self.is_stopped.load(SeqCst) {
            self.is_in_background.store(true, SeqCst);
            self.is_wanted.store(false, SeqCst);
            self.runtime().block_on(self.step_aside.notified());
            self.is_in_background.store(false, SeqCst);
            while self.dependants.load(SeqCst) == 0 && !self.is_stopped.load(SeqCst) {
                let departed = self.departures.load(SeqCst);
                thread::park_timeout(NAP);
                if self.is_wanted.load(SeqCst) || self.arrivals.load(SeqCst) == departed {
                    break;
                }
            }
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // A plain drop blocks, and so panics if the last owner is in async code.
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
