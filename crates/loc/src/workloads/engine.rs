//! An engine under YCSB, in place of the paper's SQLite.
//!
//! A transaction of the hardware is some operations and the one sync that applies them. The engine
//! runs unchanged, so the stores to its own log are part of the trace.

use super::{Random, Size};
use crate::{Recorder, Result, Trace};
use nvstore_emulator::Access;
use nvstore_emulator::sim::Sim;
use nvstore_engine_core::{Config, EngineSpec};
use nvstore_ycsb::{Contents, GroupCommit, Share, Skew, Workload};
use rand::RngExt;

const RECORD_BYTES: u64 = 1024;

pub fn trace(sim: &Sim, size: Size, mut random: Random, spec: &EngineSpec) -> Result<Trace> {
    // The hash path is volatile, and the simulated machine has no volatile memory.
    let config = Config { hash_path: false, ..Config::default() };
    let workload = Workload::named("a", Skew::Low)?;
    let mut contents = Contents::empty(workload.schema, Share::WHOLE)?;
    let mut engine = (spec.open)(&sim.storage(Access::ReadWrite), &config)?;
    contents.load(size.data_bytes / RECORD_BYTES)?.play(&mut GroupCommit::new(&mut *engine, 64))?;
    engine.close()?;
    drop(engine);

    let (mut recorder, mut engine) = Recorder::start(sim, |at| Ok((spec.open)(at, &config)?))?;
    for _ in 0..size.transactions {
        let script = contents.generate(&workload, size.operations.into(), random.random())?;
        script.play(&mut GroupCommit::new(&mut *engine, u32::MAX))?;
        recorder.commit()?;
    }
    recorder.finish()
}
