//! One process's life: recover a store, compare it with the model, and run operations on it.

use crate::Subject;
use crate::history::{self, History, Window};
use crate::workload::{Key, Op};
use nvstore_emulator::Access;
use nvstore_emulator::sim::{Fault, Sim, Step};
use nvstore_engine_core::{Engine, Error, Event};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// One call on the engine, and what it did to storage.
pub struct Call {
    /// The operation that it belongs to, or `None` for the first recovery.
    pub op: Option<usize>,
    pub steps: Vec<Step>,
    /// What a crash may leave while it runs.
    pub during: Window,
    /// What it promised by returning, if anything.
    pub promise: Option<Promise>,
    /// Whether a fault had struck by its end.
    pub is_after_fault: bool,
}

pub struct Promise {
    pub window: Window,
    /// The store was closed, so not even damage may bring back an older state.
    pub is_sealed: bool,
}

#[derive(Default)]
pub struct Session {
    pub calls: Vec<Call>,
    pub events: Vec<Event>,
}

/// What went wrong, and in which operation.
pub type Problem = (Option<usize>, String);

/// Runs `ops` on the store in `sim`, which must recover to a state in `window`.
pub fn run(
    subject: &Subject,
    sim: &Sim,
    window: &Window,
    ops: &[Op],
    fault: Option<Fault>,
) -> Result<Session, Problem> {
    sim.inject(fault);
    let history = History::new(window.clone(), subject.spec.capabilities);
    let mut runner = Runner { subject, sim, history, fault, op: None, session: Session::default() };
    match without_panic(|| runner.run(ops)) {
        Ok(()) => Ok(runner.session),
        Err(problem) => Err((runner.op, problem)),
    }
}

/// Turns a panic of the engine's into a finding.
pub fn without_panic<T>(work: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        Err(format!(
            "it panicked: {}",
            text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("?")
        ))
    })
}

struct Runner<'a> {
    subject: &'a Subject,
    sim: &'a Sim,
    history: History,
    fault: Option<Fault>,
    op: Option<usize>,
    session: Session,
}

/// Whether an engine can go on after an operation.
#[derive(PartialEq, Eq)]
enum Next {
    Continue,
    Reopen,
}

impl Runner<'_> {
    fn run(&mut self, ops: &[Op]) -> Result<(), String> {
        let mut engine = self.open()?;
        let mut is_skipping = false;
        for (index, &op) in ops.iter().enumerate() {
            self.op = Some(index);
            // The rest of a transaction that has failed is left out.
            if std::mem::take(&mut is_skipping) && op.is_write() {
                is_skipping = true;
                continue;
            }
            let next = match self.apply(&mut *engine, op)? {
                Ok(()) if op == Op::Reopen => Next::Reopen,
                Ok(()) => Next::Continue,
                Err(failure) => {
                    is_skipping = op.is_write();
                    self.survive(&mut *engine, failure)?
                }
            };
            if next == Next::Reopen {
                self.session.events.extend(engine.events());
                drop(engine);
                engine = self.open()?;
            }
        }
        self.session.events.extend(engine.events());
        let capabilities = self.subject.spec.capabilities;
        let is_read =
            |key: &Key| !capabilities.scans || ops.iter().any(|op| op.key() == Some(*key));
        let mut expected = Window::only(self.history.live.clone());
        expected.settle_by(Key::all().filter(is_read), &*engine, capabilities, &mut |_| false)
    }

    fn open(&mut self) -> Result<Box<dyn Engine>, String> {
        let Subject { spec, config, .. } = self.subject;
        let engine = loop {
            match (spec.open)(&self.sim.storage(Access::ReadWrite), config) {
                Ok(engine) => break engine,
                Err(error) if self.is_injected(&error) => {
                    self.note(None);
                    self.lift_fault();
                }
                Err(error) => return Err(format!("recovery failed: {error}")),
            }
        };
        let window = self.compare(&*engine, self.history.window.clone())?;
        if spec.capabilities.checks {
            engine.check().map_err(|error| format!("the check failed: {error}"))?;
        }
        // What a reader has seen must not be taken back by a later crash.
        self.note(Some(Promise { window: window.clone(), is_sealed: false }));
        self.history = History::new(window, spec.capabilities);
        Ok(engine)
    }

    fn compare(&self, engine: &dyn Engine, mut window: Window) -> Result<Window, String> {
        window.settle(engine, self.subject.spec.capabilities, &mut |_| false).map(|()| window)
    }

    /// The outer error is a finding, and the inner one the engine's.
    fn apply(&mut self, engine: &mut dyn Engine, op: Op) -> Result<Result<(), Failure>, String> {
        let before = self.history.window.clone();
        let expected = self.history.begin(op);
        let uncommitted = |error| Failure { error, window: Some(before) };
        let outcome = match op {
            Op::Rollback if !self.subject.spec.capabilities.transactions => Ok(()),
            Op::Rollback => engine.rollback().map_err(uncommitted),
            Op::Commit | Op::Sync | Op::Reopen => {
                engine.commit().map_err(uncommitted).and_then(|()| {
                    self.note(None);
                    let synced = if op == Op::Commit { Ok(()) } else { engine.sync() };
                    synced.map_err(|error| Failure { error, window: None })
                })
            }
            _ => match history::write(engine, op) {
                Ok(answer) if answer == expected => Ok(()),
                Ok(answer) => return Err(format!("{op} answered {answer:?}, not {expected:?}")),
                Err(error) => Err(uncommitted(error)),
            },
        };
        if outcome.is_err() || !matches!(op, Op::Sync | Op::Reopen) {
            self.note(None);
            return Ok(outcome);
        }
        self.note(Some(Promise {
            window: Window::only(self.history.live.clone()),
            is_sealed: false,
        }));
        self.history.finish(op);
        if op == Op::Reopen {
            match engine.close() {
                Ok(()) => self
                    .note(Some(Promise { window: self.history.window.clone(), is_sealed: true })),
                Err(error) if self.is_injected(&error) => self.note(None),
                Err(error) => return Err(format!("closing failed: {error}")),
            }
        }
        Ok(Ok(()))
    }

    /// Holds the engine to what it promises after an error.
    fn survive(&mut self, engine: &mut dyn Engine, failure: Failure) -> Result<Next, String> {
        let Failure { error, window } = failure;
        if !self.is_injected(&error) {
            return Err(format!("an operation failed: {error}"));
        }
        let capabilities = self.subject.spec.capabilities;
        if !capabilities.transactions {
            return Ok(Next::Reopen);
        }
        let rolled_back = engine.rollback();
        if matches!(error, Error::Full) && rolled_back.is_ok() {
            let window = window.unwrap_or_else(|| Window::only(self.history.window.0[0].clone()));
            self.history = History::new(window, capabilities);
            self.note(None);
            let shown = self.compare(engine, Window::only(self.history.live.clone()));
            return shown
                .map(|_| Next::Continue)
                .map_err(|problem| format!("after `Full`, {problem}"));
        }
        self.note(None);
        let shown = self.history.window.clone().settle(engine, capabilities, &mut |_| true);
        shown.map(|()| Next::Reopen).map_err(|problem| format!("after \"{error}\", {problem}"))
    }

    fn has_fault_struck(&self) -> bool {
        self.fault.is_some_and(|(Fault::Io(at) | Fault::NoSpace(at))| at < self.sim.io_count())
    }

    fn is_injected(&self, error: &Error) -> bool {
        self.has_fault_struck() && matches!(error, Error::Full | Error::Io { .. } | Error::Poisoned)
    }

    /// A store that cannot be opened on a full disk must open once there is room.
    fn lift_fault(&mut self) {
        self.sim.inject(None);
        self.fault = None;
    }

    fn note(&mut self, promise: Option<Promise>) {
        let steps = self.sim.take_trace();
        if !steps.is_empty() || promise.is_some() {
            let is_after_fault = self.has_fault_struck()
                || self.session.calls.last().is_some_and(|call| call.is_after_fault);
            let during = self.history.window.clone();
            self.session.calls.push(Call { op: self.op, steps, during, promise, is_after_fault });
        }
    }
}

/// An engine's error.
struct Failure {
    error: Error,
    /// What `Full` leaves, unless it came from a sync.
    window: Option<Window>,
}
