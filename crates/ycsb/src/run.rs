//! Runs one cell on one engine.
//!
//! A pass creates the partitions, loads them, and plays the workload on all at once. The load is
//! neither delayed nor counted. A device with a delay takes one pass, behind the probe. The
//! host's own memory takes two: one counted behind the probe, and one timed with none.

use crate::cell::Plan;
use crate::control::Meter;
use crate::partition::{Partition, in_parallel, verify_all};
use crate::{Cell, Control, Delay, Error, Phase, Result, Row, Timing};
use nvstore_emulator::{Counts, Probe, Profile};
use nvstore_engine_core::{EngineSpec, Footprint};
use std::path::Path;
use std::sync::Barrier;
use std::{fs, io};

/// Inserts that share a sync while loading, which keeps a load on a disk short.
const LOAD_GROUP: u32 = 64;

/// A verified run. Its engines stay open and unclosed as long as this lives, so a process that
/// is killed while holding it leaves the files as a crash does.
pub struct Finished {
    /// What was measured.
    pub row: Row,
    _partitions: Vec<Partition>,
}

/// Loads, runs and verifies a cell. It makes a folder for each partition in `directory` and
/// leaves them there, for [`recover`](crate::recover) or for the caller to remove.
pub fn run(
    engine: &EngineSpec,
    cell: &Cell,
    directory: &Path,
    control: Control,
) -> Result<Finished> {
    cell.validate()?;
    cell.suits(engine.capabilities)?;
    let plans = in_parallel(cell.shares(), |share| cell.plan(share))?;
    let run = Run { engine, cell, directory, control, plans: &plans };

    let mut pass = match &cell.device.delay {
        Some(Delay(profile)) => run.pass(Phase::Timing, Some(profile))?,
        None => {
            let counts = run.pass(Phase::Counting, Some(&cell.device.model))?.counts;
            run.each_folder("remove", |path| fs::remove_dir_all(path))?;
            Pass { counts, ..run.pass(Phase::Timing, None)? }
        }
    };
    if pass.counts.stores == 0 && plans.iter().any(|plan| plan.work.writes()) {
        return Err(Error::Untraced);
    }
    let models: Vec<_> = plans.iter().map(|plan| &plan.contents).collect();
    let payload = verify_all(&mut pass.partitions, &models, control)?;
    let peak = pass.partitions.iter().fold(Footprint::default(), |sum, one| sum + one.peak);
    let row = Row::new(cell, &pass.timing, pass.counts, peak, payload);
    Ok(Finished { row, _partitions: pass.partitions })
}

struct Run<'a> {
    engine: &'a EngineSpec,
    cell: &'a Cell,
    directory: &'a Path,
    control: Control<'a>,
    plans: &'a [Plan],
}

struct Pass {
    partitions: Vec<Partition>,
    timing: Timing,
    counts: Counts,
}

impl Run<'_> {
    fn pass(&self, phase: Phase, profile: Option<&Profile>) -> Result<Pass> {
        let Self { engine, cell, directory, control, plans } = *self;
        self.each_folder("create", |path| fs::create_dir(path))?;
        let probe = |_| profile.map(|profile| Probe::new(profile, cell.hierarchy)).transpose();
        let probes: Vec<Option<Probe>> = plans.iter().map(probe).collect::<Result<_, _>>()?;
        let counted = || probes.iter().flatten().fold(Counts::default(), |n, one| n + one.counts());

        let meter = Meter::start(control, Phase::Loading, cell.records);
        let mut partitions = in_parallel(plans.iter().zip(&probes), |(plan, probe)| {
            let path = Partition::path(directory, plan.share);
            let mut partition = Partition::open(engine, cell, &path, probe.clone())?;
            partition.play(&plan.load, LOAD_GROUP, &meter).map(|_| partition)
        })?;

        let after_load = counted();
        probes.iter().flatten().for_each(|probe| probe.set_delay(phase == Phase::Timing));
        let (meter, start) = (Meter::start(control, phase, cell.ops), Barrier::new(plans.len()));
        let timings = in_parallel(partitions.iter_mut().zip(plans), |(partition, plan)| {
            start.wait();
            partition.play(&plan.work, cell.group_commit, &meter)
        })?;
        probes.iter().flatten().for_each(|probe| probe.set_delay(false));

        let timing = timings.into_iter().reduce(Timing::beside).expect("a cell has a partition");
        Ok(Pass { partitions, timing, counts: counted() - after_load })
    }

    fn each_folder(&self, verb: &str, act: impl Fn(&Path) -> io::Result<()>) -> Result<()> {
        for path in self.cell.shares().map(|share| Partition::path(self.directory, share)) {
            let action = format_args!("{verb} {}", path.display());
            act(&path).map_err(|cause| nvstore_emulator::Error::io(action, cause))?;
        }
        Ok(())
    }
}
