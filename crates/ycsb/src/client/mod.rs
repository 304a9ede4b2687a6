//! Plays a workload as YCSB's client does: threads share one store and all of its records.
//!
//! The draws, keys, values and calls are those of a [`Script`](crate::Script). But nothing is
//! generated beforehand and there is no model of the contents, so memory is bounded whatever the
//! counts, and the store may have been loaded by another process.

mod lane;
mod pace;
mod tally;

pub use tally::Tally;

use crate::distribution::{LengthPicker, RecordPicker};
use crate::error::ensure_within;
use crate::records::Values;
use crate::script::Player;
use crate::{Error, LengthHistogram, Op, Requests, Result, Share, Target, Workload};
use lane::{Inserts, Lane};
use pace::Pace;
use std::ops::{ControlFlow, Range};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{panic, thread};

/// How often the caller is asked whether to go on.
const WATCH: Duration = Duration::from_millis(20);

/// One phase of YCSB. A load is a workload of inserts alone.
#[derive(Debug, Clone, PartialEq)]
pub struct Client {
    /// What is done.
    pub workload: Workload,
    /// Replaces the schema's distribution of field lengths.
    pub field_histogram: Option<LengthHistogram>,
    /// The numbers of the records that requests choose from, unless they go by age.
    pub window: Range<u64>,
    /// The number of the first record to insert.
    pub first_insert: u64,
    /// Operations, of all threads together.
    pub ops: u64,
    /// How many threads there are.
    pub threads: u32,
    /// The operations a second to hold all threads to. Latency then runs from the intended start.
    pub target: Option<f64>,
    /// Whether each value that is read must be one that a client could have written.
    pub verifies: bool,
    /// Chooses the operations.
    pub seed: u64,
    /// How many runs the store has seen, so that a repeated run writes other bytes.
    pub earlier_runs: u64,
}

/// One thread's count of operations, on a cache line of its own.
#[derive(Default)]
#[repr(align(128))]
struct Done(AtomicU64);

impl Client {
    /// The most threads.
    pub const MAX_THREADS: u32 = 1024;

    /// Fails, naming the setting and its range, unless the client can run.
    pub fn validate(&self) -> Result<()> {
        ensure_within("the thread count", self.threads, 1..=Self::MAX_THREADS)?;
        ensure_within("the end of the records", self.window.end, 1..=u32::MAX.into())?;
        ensure_within("the first record", self.window.start, 0..=self.window.end - 1)?;
        ensure_within("the target", self.target.unwrap_or(1.0), 0.001..=1e12)?;
        if !self.workload.mix.only_inserts() {
            ensure_within(
                "the first insert",
                self.first_insert,
                self.window.end..=u32::MAX.into(),
            )?;
        }
        self.workload.validate()
    }

    /// The records that must be in the store beforehand.
    pub fn needs(&self) -> Range<u64> {
        let Range { start, end } = self.window;
        match self.workload.requests {
            _ if self.workload.mix.only_inserts() => 0..0,
            Requests::Latest | Requests::Exponential { .. } => 0..self.first_insert,
            Requests::Zipfian => start..self.first_insert.min(end + self.room() + 1),
            Requests::Uniform | Requests::Sequential | Requests::Hotspot { .. } => start..end,
        }
    }

    /// Shows `visit` the operations of one thread that did all the work, until it breaks.
    pub fn trace<B>(&self, mut visit: impl FnMut(Op) -> ControlFlow<B>) -> Result<Option<B>> {
        self.validate()?;
        let inserts = Inserts::starting_at(self.first_insert);
        let mut lane = Lane::new(self, Share::WHOLE, self.picker(), &inserts);
        for _ in 0..self.ops {
            let op = lane.next()?;
            if let ControlFlow::Break(cause) = visit(op) {
                return Ok(Some(cause));
            }
            lane.acknowledge(op);
        }
        Ok(None)
    }

    /// Plays the operations, each thread against its own clone of `store`. Meanwhile `watch` is
    /// told the time and the operations so far, many times a second, and may end the run early.
    pub fn play(
        &self,
        store: &(impl Target + Clone + Send),
        mut watch: impl FnMut(Duration, u64) -> ControlFlow<()>,
    ) -> Result<Tally> {
        self.validate()?;
        let (inserts, picker) = (&Inserts::starting_at(self.first_insert), self.picker());
        let done = Vec::from_iter((0..self.threads).map(|_| Done::default()));
        let lanes = Vec::from_iter((0..self.threads).map(|index| {
            let share = Share { index, count: self.threads };
            (share, Lane::new(self, share, picker.clone(), inserts), Tally::default())
        }));
        let (stop, clock, start) = (&AtomicBool::new(false), &quanta::Clock::new(), Instant::now());
        let (alive, all_ended) = mpsc::channel::<()>();
        let origin = clock.raw();
        let tallies = thread::scope(|scope| {
            let spawn = |((share, lane, tally), done)| {
                let (alive, store) = (alive.clone(), store.clone());
                let pace = Pace { clock, origin, target: self.target, share, stop };
                let work = move || {
                    let _alive = alive;
                    self.work(lane, store, &pace, tally, done)
                        .inspect_err(|_| stop.store(true, Relaxed))
                };
                let spawned = thread::Builder::new().spawn_scoped(scope, work);
                spawned.map_err(|cause| nvstore_emulator::Error::io("start a thread", cause))
            };
            let threads: Result<Vec<_>, _> = lanes.into_iter().zip(&done).map(spawn).collect();
            let threads = threads.inspect_err(|_| stop.store(true, Relaxed))?;
            drop(alive);
            while all_ended.recv_timeout(WATCH) == Err(RecvTimeoutError::Timeout) {
                let ops = done.iter().map(|done| done.0.load(Relaxed)).sum();
                stop.fetch_or(watch(start.elapsed(), ops).is_break(), Relaxed);
            }
            let joined = threads.into_iter().map(|thread| thread.join());
            joined
                .map(|one| one.unwrap_or_else(|cause| panic::resume_unwind(cause)))
                .collect::<Result<Vec<_>>>()
        })?;
        let (elapsed, inserted) = (start.elapsed(), self.first_insert..inserts.acknowledged());
        Ok(Tally { elapsed, inserted, ..tallies.into_iter().fold(Tally::default(), Tally::beside) })
    }

    fn work(
        &self,
        mut lane: Lane,
        mut store: impl Target,
        pace: &Pace,
        mut tally: Tally,
        done: &Done,
    ) -> Result<Tally> {
        let mut player = Player::new(self.workload.schema, self.workload.updates, self.values());
        let since = |began| pace.nanos().saturating_sub(began);
        for turn in 0..pace.share.of(self.ops) {
            let ControlFlow::Continue(due) = pace.wait_for(turn) else { break };
            let op = lane.next()?;
            let began = due.unwrap_or_else(|| pace.nanos());
            if let Op::ReadModifyWrite(..) = op {
                let mut call_began = began;
                for call in op.calls() {
                    player.play(call, &mut store)?;
                    let took = since(call_began);
                    tally.record(call.kind(), took);
                    call_began += took;
                }
            } else {
                player.play(op, &mut store)?;
            }
            tally.record(op.kind(), since(began));
            lane.acknowledge(op);
            if self.verifies && matches!(op, Op::Read(_) | Op::ReadModifyWrite(..)) {
                player.verify_read(op.record())?;
                tally.verified += 1;
            }
            tally.ops += 1;
            done.0.store(tally.ops, Relaxed);
        }
        store.settle().map(|()| tally)
    }

    fn values(&self) -> Values {
        let schema = &self.workload.schema;
        match &self.field_histogram {
            Some(histogram) => {
                Values::with_lengths(schema.fields, LengthPicker::Histogram(histogram.clone()))
            }
            None => Values::new(schema),
        }
    }

    fn picker(&self) -> RecordPicker {
        let loaded = match self.workload.requests {
            Requests::Latest | Requests::Exponential { .. } => self.first_insert.max(1),
            _ => self.window.end - self.window.start,
        };
        RecordPicker::new(self.workload.requests, loaded, self.room())
    }

    /// The zipfian slots for inserts. YCSB takes the weight as it is given, and so do we, to agree
    /// on which keys are hot. The bound keeps redraws of empty slots from taking for ever.
    fn room(&self) -> u64 {
        let room = (self.ops as f64 * self.workload.mix.insert * 2.0) as u64;
        room.min(1000 * (self.window.end - self.window.start))
    }
}

#[cold]
fn too_many_records() -> Error {
    Error::Invalid(format!("a store holds at most {} of the driver's records", u32::MAX))
}
