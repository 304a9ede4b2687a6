//! Runs one cell on one engine.
//!
//! A pass creates the partitions, loads them, and plays the workload on all at once. The load is
//! neither delayed nor counted. A device with a delay takes one pass, behind the probe. The
//! host's own memory takes two: one counted behind the probe, and one timed with none. Wear
//! is tracked only in such a counting pass, and stacks are sampled in one more like the timed one,
//! so neither changes the timing.

use crate::cell::Plan;
use crate::control::Meter;
use crate::partition::{Partition, in_parallel, verify_all};
use crate::{Cell, Control, Delay, Error, Phase, Result, Row, TimeSplit, Timing, split};
use nvstore_emulator::{Counts, Probe, Profile, Stack, sample_stacks};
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

    let delay = cell.device.delay.as_ref().map(|Delay(profile)| profile);
    let counted = (delay.is_none() || cell.wear)
        .then(|| run.passing(Phase::Counting, Some(&cell.device.model)))
        .transpose()?;
    let sampled = cell.time_split.then(|| run.passing(Phase::Sampling, delay)).transpose()?;
    let (mut partitions, timed) = run.pass(Phase::Timing, delay)?;

    let Pass { counts, hottest_line_writes, .. } = *counted.as_ref().unwrap_or(&timed);
    let written = plans.iter().map(|plan| plan.work.written_bytes()).sum();
    if counts.stores == 0 && written > 0 {
        return Err(Error::Untraced);
    }
    let models: Vec<_> = plans.iter().map(|plan| &plan.contents).collect();
    let payload = verify_all(&mut partitions, &models, control)?;
    let peak = partitions.iter().fold(Footprint::default(), |sum, one| sum + one.peak);
    let split = |pass: Pass| TimeSplit::of(&pass.stacks, pass.timing.ops_per_sec());
    let row = Row {
        hottest_line_writes,
        time_split: sampled.map(split).unwrap_or_default(),
        ..Row::new(cell, &timed.timing, counts, peak, payload, written)
    };
    Ok(Finished { row, _partitions: partitions })
}

struct Run<'a> {
    engine: &'a EngineSpec,
    cell: &'a Cell,
    directory: &'a Path,
    control: Control<'a>,
    plans: &'a [Plan],
}

struct Pass {
    timing: Timing,
    counts: Counts,
    hottest_line_writes: Option<u64>,
    stacks: Vec<Stack>,
}

impl Run<'_> {
    /// A pass that leaves no store behind.
    fn passing(&self, phase: Phase, profile: Option<&Profile>) -> Result<Pass> {
        let (partitions, pass) = self.pass(phase, profile)?;
        drop(partitions);
        self.each_folder("remove", |path| fs::remove_dir_all(path)).map(|()| pass)
    }

    fn pass(&self, phase: Phase, profile: Option<&Profile>) -> Result<(Vec<Partition>, Pass)> {
        let Self { engine, cell, directory, control, plans } = *self;
        self.each_folder("create", |path| fs::create_dir(path))?;
        let probe = |_| profile.map(|profile| Probe::new(profile, cell.hierarchy)).transpose();
        let probes: Vec<Option<Probe>> = plans.iter().map(probe).collect::<Result<_, _>>()?;
        let counted = || probes.iter().flatten().fold(Counts::default(), |n, one| n + one.counts());

        let meter = Meter::start(control, Phase::Loading, cell.records);
        let mut partitions = in_parallel(plans.iter().zip(&probes), |(plan, probe)| {
            let path = Partition::path(directory, plan.share);
            let mut partition = Partition::open(engine, &cell.config, &path, probe.clone())?;
            partition.play(&plan.load, LOAD_GROUP, &meter).map(|_| partition)
        })?;

        let after_load = counted();
        for probe in probes.iter().flatten() {
            probe.set_delay(phase != Phase::Counting);
            if phase == Phase::Counting && cell.wear {
                probe.track_wear();
            }
        }
        let (meter, start) = (Meter::start(control, phase, cell.ops), Barrier::new(plans.len()));
        let played = in_parallel(partitions.iter_mut().zip(plans), |(partition, plan)| {
            start.wait();
            let mut play = || partition.play(&plan.work, cell.commits_per_sync(), &meter);
            let (timing, stacks) = match phase {
                Phase::Sampling => sample_stacks(split::PERIOD, play),
                _ => (play(), None),
            };
            Ok((timing?, stacks.unwrap_or_default()))
        })?;
        probes.iter().flatten().for_each(|probe| probe.set_delay(false));

        let (timings, stacks): (Vec<_>, Vec<_>) = played.into_iter().unzip();
        let timing = timings.into_iter().reduce(Timing::beside).expect("a cell has a partition");
        let hottest_line_writes =
            probes.iter().flatten().filter_map(Probe::hottest_line_writes).max();
        let (counts, stacks) = (counted() - after_load, stacks.concat());
        Ok((partitions, Pass { timing, counts, hottest_line_writes, stacks }))
    }

    fn each_folder(&self, verb: &str, act: impl Fn(&Path) -> io::Result<()>) -> Result<()> {
        for path in self.cell.shares().map(|share| Partition::path(self.directory, share)) {
            let action = format_args!("{verb} {}", path.display());
            act(&path).map_err(|cause| nvstore_emulator::Error::io(action, cause))?;
        }
        Ok(())
    }
}
