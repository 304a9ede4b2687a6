//! Records what real code does to a region, and replays it on a machine.
//!
//! The emulator's probe gives the order of loads and stores, and its simulated directory the bytes
//! of each store. The code's own flushes and fences are left out: the hardware replaces them.

use crate::{Counters, Error, Hardware, Image, Machine, Result};
use nvstore_emulator::sim::{Sim, Step};
use nvstore_emulator::{Access, Hierarchy, PAPER_DRAM_NS, Probe, Profile, Storage, Touch};
use std::time::{Duration, Instant};

/// How many events ahead the host's cache is warmed.
const LOOKAHEAD: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Event {
    offset: u32,
    len: u32,
    is_store: bool,
}

/// A program's transactions, and its region before and after them.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Trace {
    before: Vec<u8>,
    after: Vec<u8>,
    events: Vec<Event>,
    /// The bytes of every store, in order.
    stored: Vec<u8>,
    /// The number of events in each transaction.
    transactions: Vec<usize>,
}

/// Makes a [`Trace`] of code that keeps everything in one persistent region.
pub struct Recorder {
    sim: Sim,
    probe: Probe,
    space: Option<u64>,
    trace: Trace,
}

/// The measured part of a replay.
#[derive(Debug, Clone, Copy)]
pub struct Run {
    /// What the machine did. They are the same on every host.
    pub counters: Counters,
    /// How long the host took to simulate that.
    pub elapsed: Duration,
}

fn only_file(sim: &Sim) -> Result<Vec<u8>> {
    let mut files = sim.image().into_values();
    files.next().filter(|_| files.len() == 0).ok_or(Error::Untraceable)
}

impl Recorder {
    /// Has `open` open the program in `sim`, and records from then on.
    pub fn start<T>(sim: &Sim, open: impl FnOnce(&Storage) -> Result<T>) -> Result<(Self, T)> {
        let probe = Probe::new(&Profile::named("dram", PAPER_DRAM_NS)?, Hierarchy::NvmOnly)?;
        let program = open(&sim.storage(Access::ReadWrite).with_probe(probe.clone()))?;
        sim.start_trace();
        sim.take_trace();
        probe.take_touches();
        let trace = Trace { before: only_file(sim)?, ..Trace::default() };
        Ok((Self { sim: sim.clone(), probe, space: None, trace }, program))
    }

    /// Makes one transaction of everything since the last call.
    pub fn commit(&mut self) -> Result<()> {
        let mut writes = self.sim.take_trace().into_iter().filter_map(|step| match step {
            Step::Write { offset, bytes, .. } => Some((offset as u64, bytes)),
            _ => None,
        });
        let (touches, trace) = (self.probe.take_touches(), &mut self.trace);
        trace.transactions.push(touches.len());
        for Touch { space, offset, len, is_write } in touches {
            let end = offset + len as u64;
            crate::error::within("the end of a traced access", end, 0..=u32::MAX.into())?;
            if *self.space.get_or_insert(space) != space {
                return Err(Error::Untraceable);
            }
            if is_write {
                let write = writes.next().filter(|(at, bytes)| (*at, bytes.len()) == (offset, len));
                trace.stored.extend(write.ok_or(Error::Untraceable)?.1);
            }
            // The region may have grown.
            trace.before.resize(trace.before.len().max(end as usize), 0);
            trace.events.push(Event { offset: offset as u32, len: len as u32, is_store: is_write });
        }
        Ok(())
    }

    /// Ends the recording. The last transaction has been committed.
    pub fn finish(mut self) -> Result<Trace> {
        self.trace.after = only_file(&self.sim)?;
        self.trace.after.truncate(self.trace.before.len());
        Ok(self.trace)
    }
}

impl Trace {
    /// Replays it. The first quarter warms the caches, and is not measured. Afterwards the power is
    /// cut, and recovery must give the bytes that the program left in its region.
    pub fn replay(&self, hardware: Hardware) -> Result<Run> {
        let mut machine = Machine::boot(Image::new(hardware, &self.before)?);
        let (mut events, mut stored, mut loaded) =
            (self.events.iter(), &self.stored[..], Vec::new());
        let mut play = |transactions: &[usize]| -> Result<Run> {
            let start = Instant::now();
            for &length in transactions {
                machine.begin()?;
                for _ in 0..length {
                    if let Some(coming) = events.as_slice().get(LOOKAHEAD) {
                        machine.prefetch(coming.offset);
                    }
                    let &Event { offset, len, is_store } = events.next().expect("it was recorded");
                    if is_store {
                        let bytes = stored.split_off(..len as usize).expect("they were recorded");
                        machine.store(offset.into(), bytes)?;
                    } else {
                        loaded.resize(loaded.len().max(len as usize), 0);
                        machine.load(offset.into(), &mut loaded[..len as usize])?;
                    }
                }
                machine.commit()?;
            }
            // A part is charged for its own windows and no others.
            if hardware.window() > 1 {
                machine.flush()?;
            }
            Ok(Run { counters: machine.take_counters(), elapsed: start.elapsed() })
        };
        let (warming, measured) = self.transactions.split_at(self.transactions.len() / 4);
        play(warming)?;
        let run = play(measured)?;
        machine.flush()?;
        let is_right = machine.cut_power().recover().data().starts_with(&self.after);
        if is_right { Ok(run) } else { Err(Error::Diverged(hardware.protocol)) }
    }
}
