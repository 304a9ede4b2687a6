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

#[derive(Default, Serialize)]
pub struct Measurement {
    #[serde(flatten)]
    row: Row,
    peak_rss_bytes: Option<u64>,
    /// The median of all recoveries.
    recovery_ms: f64,
    first_recovery_ms: f64,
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
        Phase::Timing => progress.show("timing", percent),
        Phase::Verifying => progress.show("verifying", percent),
        Phase::Resuming => {}
    };
    progress.show("generating", 0);
    let Ran { row, peak_rss_bytes } = job(Task::Run).delegate(show)?;

    let mut times: Vec<Duration> = Vec::new();
    for resumes in 0..RECOVERIES {
        progress.show("recovering", (resumes * 100 / RECOVERIES) as u8);
        let is_last = resumes + 1 == RECOVERIES;
        let task = Task::Recover { resumes, verify: resumes == 0 || is_last, resume: !is_last };
        times.push(job(task).delegate(show).map_err(|error| error.during("recovery"))?);
        if times[0] >= STEADY {
            break;
        }
    }
    folder.close().map_err(|cause| Error::cannot("remove scratch files", cause))?;

    let milliseconds = |time: Duration| time.as_nanos() as f64 / 1e6;
    let first_recovery_ms = milliseconds(times[0]);
    times.sort();
    let recovery_ms = milliseconds(times[times.len() / 2]);
    Ok(Measurement { row, peak_rss_bytes, recovery_ms, first_recovery_ms, recoveries: times.len() })
}
