//! Real processes on real files, killed at random moments.
//!
//! A kill leaves caches and the page cache intact, so this says little about persistence order. It
//! tests what the simulation stands in for: mappings, growth and system calls cut short.

use crate::Tally;
use crate::history::{self, History, Model, Window};
use crate::session::without_panic;
use crate::workload::{Op, Workload};
use nvstore_emulator::{Access, Storage};
use nvstore_engine_core::{Config, Engine, EngineSpec, Error, Protocol, Result};
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use std::io::{Read, Write};
use std::ops::ControlFlow;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

/// Kills after which the store is replaced by a new one, with the next settings.
const KILLS_PER_STORE: u64 = 10;

/// The writer stops by itself after this many operations, should nobody kill it.
const WRITER_OPS: usize = 200_000;

/// Says that the writer is running. Each later byte acknowledges one sync.
const STARTED: u8 = b'>';
const SYNCED: u8 = b'.';

/// One life of the writing process.
#[derive(Debug, Clone, Copy)]
pub struct Round {
    /// The seed of the whole series.
    pub seed: u64,
    /// How many kills came before.
    pub number: u64,
}

impl Round {
    fn config(self) -> Config {
        let store = (self.number / KILLS_PER_STORE) as usize;
        let protocol = Protocol::ALL[store / 2 % Protocol::ALL.len()];
        Config {
            protocol,
            ..if store.is_multiple_of(2) { Config::tiny() } else { Config::default() }
        }
    }

    fn ops(self) -> impl Iterator<Item = Op> {
        Workload::new(self.seed.rotate_left(32) ^ self.number).take(WRITER_OPS)
    }

    fn open(self, spec: &EngineSpec, directory: &Path, access: Access) -> Result<Box<dyn Engine>> {
        (spec.open)(&Storage::open(directory, access)?, &self.config())
    }

    /// The body of the writing process. `acknowledgements` must not buffer.
    pub fn write(
        self,
        spec: &EngineSpec,
        directory: &Path,
        acknowledgements: &mut dyn Write,
    ) -> Result<()> {
        let mut say = |byte| {
            let said = acknowledgements.write_all(&[byte]).and_then(|()| acknowledgements.flush());
            said.map_err(|cause| Error::io("acknowledge", cause))
        };
        say(STARTED)?;
        let mut engine = self.open(spec, directory, Access::ReadWrite)?;
        for op in self.ops() {
            match op {
                Op::Rollback if spec.capabilities.transactions => engine.rollback()?,
                Op::Commit => engine.commit()?,
                Op::Sync | Op::Reopen => {
                    engine.commit()?;
                    engine.sync()?;
                    say(SYNCED)?;
                }
                _ => drop(history::write(&mut *engine, op)?),
            }
            if op == Op::Reopen {
                engine.close()?;
                drop(engine);
                engine = self.open(spec, directory, Access::ReadWrite)?;
            }
        }
        Ok(())
    }

    /// What may be in the store after `acknowledged` syncs, and perhaps the next.
    fn window(self, spec: &EngineSpec, start: Window, acknowledged: usize) -> Window {
        let (mut history, mut syncs) = (History::new(start, spec.capabilities), 0);
        for op in self.ops() {
            history.begin(op);
            syncs += usize::from(matches!(op, Op::Sync | Op::Reopen));
            if syncs > acknowledged {
                break;
            }
            history.finish(op);
        }
        history.window
    }
}

/// What a series of kills showed.
#[derive(Debug, Default)]
pub struct Kills {
    /// The time from opening to the first read, after each kill.
    pub recoveries: Vec<Duration>,
    /// The first thing that was wrong.
    pub violation: Option<String>,
}

/// Starts and kills a writer `kills` times, and verifies its store each time.
///
/// `writer` gives the command that runs [`Round::write`] in a directory, acknowledging on its
/// standard output. The stores are made in `scratch`.
pub fn kill_repeatedly(
    spec: &EngineSpec,
    scratch: &Path,
    (seed, kills): (u64, u64),
    writer: &dyn Fn(Round, &Path) -> Command,
    tally: &mut Tally,
    watch: &mut crate::Watcher,
) -> Result<Kills> {
    let (mut report, mut random) = (Kills::default(), Xoshiro256PlusPlus::seed_from_u64(seed));
    for first in (0..kills).step_by(KILLS_PER_STORE as usize) {
        let store =
            tempfile::tempdir_in(scratch).map_err(|cause| Error::io("make a store", cause))?;
        let mut window = Window::only(Model::empty());
        for round in
            (first..kills.min(first + KILLS_PER_STORE)).map(|number| Round { seed, number })
        {
            // Lives that count from the start land in creation and recovery. The others count from
            // an acknowledgement, so that even a slow disk has commits to lose.
            let awaited = if random.random_ratio(1, 4) { 0 } else { random.random_range(1..=8) };
            let life = Duration::from_micros(2f64.powf(random.random_range(5.0..14.5)) as u64);
            let acknowledged = run_and_kill(writer(round, store.path()), awaited, life)?;
            // A read-only look leaves the recovery to the next writer, which may be killed in it.
            let is_look = spec.capabilities.read_only && round.number > first && random.random();
            let access = if is_look { Access::ReadOnly } else { Access::ReadWrite };
            let verified = acknowledged.and_then(|acknowledged| {
                tally.reach("acknowledged sync", acknowledged as u64);
                window = round.window(spec, window.clone(), acknowledged);
                without_panic(|| verify(spec, round, store.path(), access, &mut window))
            });
            tally.crash_points += 1;
            tally.count_state(window.fingerprint());
            match (watch(tally), verified) {
                (ControlFlow::Break(()), _) => return Ok(report),
                (_, Ok(recovery)) => report.recoveries.push(recovery),
                (_, Err(problem)) => {
                    report.violation = Some(format!("after kill {}, {problem}", round.number + 1));
                    return Ok(report);
                }
            }
        }
    }
    Ok(report)
}

/// Returns how many syncs the writer acknowledged, or what it said if it failed by itself.
fn run_and_kill(
    mut command: Command,
    awaited: usize,
    life: Duration,
) -> Result<Result<usize, String>> {
    let mut run = || {
        let mut child =
            command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let mut said = Vec::new();
        let heard =
            child.stdout.as_mut().map(|pipe| pipe.take(1 + awaited as u64).read_to_end(&mut said));
        std::thread::sleep(life);
        child.kill()?;
        let mut output = child.wait_with_output()?;
        output.stdout.append(&mut said);
        heard.transpose().map(|_| output)
    };
    let output = run().map_err(|cause| Error::io("run the writer", cause))?;
    Ok(match output.status.code() {
        None | Some(0) => Ok(output.stdout.iter().filter(|&&byte| byte == SYNCED).count()),
        Some(_) => {
            Err(format!("the writer failed: {}", String::from_utf8_lossy(&output.stderr).trim()))
        }
    })
}

fn verify(
    spec: &EngineSpec,
    round: Round,
    directory: &Path,
    access: Access,
    window: &mut Window,
) -> Result<Duration, String> {
    let start = Instant::now();
    let engine =
        round.open(spec, directory, access).map_err(|error| format!("recovery failed: {error}"))?;
    engine.get(b"", &mut Vec::new()).map_err(|error| format!("the first read failed: {error}"))?;
    let recovery = start.elapsed();
    window.settle(&*engine, spec.capabilities, &mut |_| false)?;
    if spec.capabilities.checks {
        engine.check().map_err(|error| format!("the check failed: {error}"))?;
    }
    Ok(recovery)
}
