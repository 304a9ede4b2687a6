//! Measures one cell: runs it in a worker, kills that, and times recovery in fresh workers.

use crate::progress::Progress;
use crate::scratch::Scratch;
use crate::worker::{Job, Ran, Task};
use crate::{Error, Result};
use nvstore_engine_core::EngineSpec;
use nvstore_ycsb::{Cell, Phase, Row};
use serde::Serialize;
use std::time::Duration;

/// A recovery this long is steady enough on its own.
const STEADY: Duration = Duration::from_millis(20);

/// How many times a quicker one is repeated, each after more work and another kill.
const RECOVERIES: u32 = 11;

/// Fewer will do when every kill comes at the same distance from a checkpoint.
const PLACED_RECOVERIES: u32 = 5;

#[derive(Default, Serialize)]
pub struct Measurement {
    #[serde(flatten)]
    row: Row,
    peak_rss_bytes: Option<u64>,
    /// The median of all recoveries, if the cell asked for any.
    recovery_ms: Option<f64>,
    first_recovery_ms: Option<f64>,
    recoveries: usize,
}

pub fn measure(
    engine: &EngineSpec,
    cell: &Cell,
    scratch: &Scratch,
    progress: &Progress,
) -> Result<Measurement> {
    let folder = scratch.folder()?;
    let job = |task| Job {
        engine: engine.name.into(),
        cell: cell.clone(),
        folder: folder.path().into(),
        task,
    };
    let show = |phase, percent| match phase {
        Phase::Loading => progress.show("loading", percent),
        Phase::Counting => progress.show("counting", percent),
        Phase::Sampling => progress.show("sampling", percent),
        Phase::Timing => progress.show("timing", percent),
        Phase::Verifying => progress.show("verifying", percent),
        Phase::Resuming => {}
    };
    progress.show("generating", 0);
    let Ran { row, peak_rss_bytes } = job(Task::Run).delegate(show)?;

    let mut times: Vec<Duration> = Vec::new();
    // Only a resume puts the store at a known distance from its checkpoint.
    let untimed = u32::from(cell.since_checkpoint.is_some());
    let rounds = match cell.since_checkpoint {
        _ if !cell.recovery => 0,
        Some(_) => untimed + PLACED_RECOVERIES,
        None => RECOVERIES,
    };
    for resumes in 0..rounds {
        progress.show("recovering", (resumes * 100 / rounds) as u8);
        let is_last = resumes + 1 == rounds;
        let verify = resumes == untimed || is_last;
        let task = Task::Recover { resumes, verify, resume: !is_last };
        let time: Duration = job(task).delegate(show).map_err(|error| error.during("recovery"))?;
        times.extend((resumes >= untimed).then_some(time));
        if times.first().is_some_and(|first| *first >= STEADY) {
            break;
        }
    }
    folder.close().map_err(|cause| Error::cannot("remove scratch files", cause))?;

    let milliseconds = |time: &Duration| time.as_nanos() as f64 / 1e6;
    let first_recovery_ms = times.first().map(milliseconds);
    times.sort();
    let recovery_ms = times.get(times.len() / 2).map(milliseconds);
    Ok(Measurement { row, peak_rss_bytes, recovery_ms, first_recovery_ms, recoveries: times.len() })
}
