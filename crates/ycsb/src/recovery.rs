//! Reopens the files that a run left, against the clock.
//!
//! One recovery of a fraction of a millisecond is mostly noise, and depends on where in its log
//! the engine was stopped. Reopening the same files again would time a store that has already
//! recovered. So a recovered store can *resume*: play a little more of the workload, to be stopped
//! and recovered afresh.
//!
//! With [`Cell::since_checkpoint`], resuming is a checkpoint and then exactly that many writes,
//! while the engine makes no checkpoint of its own. Only the recoveries after a resume count then.

use crate::control::Meter;
use crate::partition::{Partition, in_parallel, verify_all};
use crate::script::missing;
use crate::{Cell, Contents, Control, Mix, Phase, RecordId, Result, Script, Share, Workload};
use nvstore_engine_core::{Config, EngineSpec};
use std::path::Path;
use std::time::{Duration, Instant};

/// A reopened store. Like [`Finished`](crate::Finished), it never closes its engines.
pub struct Recovered<'a> {
    /// From the start of opening to the end of a first read in every partition.
    pub time: Duration,
    engine: &'a EngineSpec,
    cell: &'a Cell,
    resumes: u32,
    partitions: Vec<Partition>,
    models: Vec<Contents>,
}

/// Reopens what [`run`](crate::run) left in `directory`, and what `resumes` calls of
/// [`Recovered::resume`] have added since. The host's memory is used with no probe.
pub fn recover<'a>(
    engine: &'a EngineSpec,
    cell: &'a Cell,
    directory: &Path,
    resumes: u32,
) -> Result<Recovered<'a>> {
    cell.validate()?;
    let auto_checkpoint = cell.config.auto_checkpoint && cell.since_checkpoint.is_none();
    let config = &Config { auto_checkpoint, ..cell.config.clone() };
    let start = Instant::now();
    let partitions = in_parallel(cell.shares(), |share| {
        let partition = Partition::open(engine, config, &Partition::path(directory, share), None)?;
        let (record, mut key) = (RecordId(share.index), Vec::new());
        cell.workload.schema.key(record, &mut key);
        let found = partition.engine.get(&key, &mut Vec::new())?;
        found.then_some(partition).ok_or_else(|| missing(record))
    })?;
    let time = start.elapsed();

    let models = in_parallel(cell.shares(), |share| {
        let mut contents = cell.plan(share)?.contents;
        (0..resumes).try_for_each(|round| sequel(cell, share, &mut contents, round).map(drop))?;
        Ok(contents)
    })?;
    Ok(Recovered { time, engine, cell, resumes, partitions, models })
}

impl Recovered<'_> {
    /// Compares every record with what the operations imply, and has the engine check itself.
    pub fn verify(&mut self, control: Control) -> Result<()> {
        verify_all(&mut self.partitions, &Vec::from_iter(&self.models), control)?;
        if self.engine.capabilities.checks {
            in_parallel(&self.partitions, |partition| Ok(partition.engine.check()?))?;
        }
        Ok(())
    }

    /// Plays a short sequel of the workload, durably.
    pub fn resume(&mut self, control: Control) -> Result<()> {
        let (cell, round) = (self.cell, self.resumes);
        let meter = Meter::start(control, Phase::Resuming, sequel_ops(cell));
        let each = cell.shares().zip(&mut self.partitions).zip(&mut self.models);
        in_parallel(each, |((share, partition), contents)| {
            if cell.since_checkpoint.is_some() {
                partition.engine.checkpoint()?;
            }
            partition.play(&sequel(cell, share, contents, round)?, cell.commits_per_sync(), &meter)
        })?;
        self.resumes += 1;
        Ok(())
    }
}

/// Few beside the run, so that a long log barely grows, and the same for all large runs.
fn sequel_ops(cell: &Cell) -> u64 {
    cell.since_checkpoint.unwrap_or(cell.ops.div_ceil(32).min(1000 * u64::from(cell.threads)))
}

fn sequel(cell: &Cell, share: Share, contents: &mut Contents, round: u32) -> Result<Script> {
    let seed = !cell.seed.wrapping_add(round.into());
    let writes = Mix { read: 0.0, scan: 0.0, ..cell.workload.mix };
    let mix = match cell.since_checkpoint {
        None => cell.workload.mix,
        Some(_) if writes == Mix::default() => Mix { update: 1.0, ..writes },
        Some(_) => writes,
    };
    contents.generate(&Workload { mix, ..cell.workload.clone() }, share.of(sequel_ops(cell)), seed)
}
