//! Gives each store its turns, each in a new process.

use crate::cells::Cell;
use crate::report::Report;
use crate::settings::Settings;
use crate::work::{Message, Turn};
use anyhow::{Context, Result, ensure};
use nvstore::Medium;
use serde::{Deserialize, Serialize};
use signal_hook::consts::{SIGINT, SIGTERM};
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;
use tempfile::TempDir;

/// What a process is started for.
#[derive(Clone, Serialize, Deserialize)]
pub struct Assignment {
    settings: Settings,
    cell: usize,
    store: String,
    folder: PathBuf,
    after_kill: bool,
}

impl Assignment {
    pub fn carry_out(self) -> Result<()> {
        let cells = self.settings.cells()?;
        let turn = Turn::new(&cells[self.cell], &self.store, self.folder, &self.settings)?;
        if self.after_kill { turn.recover() } else { turn.take() }
    }

    fn delegate(&self, cell: &Cell, report: &mut Report) -> Result<()> {
        // This path still leads to the same program after a rebuild has replaced it.
        let mut child = Command::new("/proc/self/exe")
            .args(["--turn", &serde_json::to_string(self)?])
            .stdout(Stdio::piped())
            .spawn()?;
        for line in BufReader::new(child.stdout.take().context("no pipe")?).lines() {
            match serde_json::from_str(&line?)? {
                Message::Measured(figure) => report.record(cell, &self.store, figure),
                Message::Skipped(why) => {
                    report.skipped.insert(format!("{}, in {}: {why}", self.store, cell.name));
                }
                Message::KillMe => {
                    child.kill()?;
                    child.wait()?;
                    return Self { after_kill: true, ..self.clone() }.delegate(cell, report);
                }
            }
        }
        let status = child.wait()?;
        ensure!(status.success(), "its process ended with {status}");
        Ok(())
    }
}

pub fn measure(settings: &Settings) -> Result<Report> {
    ensure!(!cfg!(debug_assertions), "a debug build would favour the peers; use --release");
    // Ctrl-C ends the turn's process; this one stays to remove the folder.
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, interrupted.clone())?;
    }
    let cells = settings.cells()?;
    if cells.iter().any(|cell| cell.on_disk) {
        let medium = nvstore_emulator::room(&settings.disk_dir)?.medium;
        ensure!(medium == Medium::Disk, "--disk-dir is on {medium}, and not on a disk");
    }
    let mut report = Report::new(settings);
    for (index, cell) in cells.iter().enumerate() {
        let place = if cell.on_disk { &settings.disk_dir } else { &settings.dir };
        let mut stores = settings.entrants(cell);
        report.begin(cell, &stores);
        for round in 1..=settings.rounds {
            let mut progress = format!("{}, round {round}:", cell.name);
            for store in &stores {
                let (start, folder) =
                    (Instant::now(), TempDir::with_prefix_in("nvstore-peers-", place)?);
                let assignment = Assignment {
                    settings: settings.clone(),
                    cell: index,
                    store: store.clone(),
                    folder: folder.path().into(),
                    after_kill: false,
                };
                let outcome = assignment.delegate(cell, &mut report);
                ensure!(!interrupted.load(Ordering::Relaxed), "interrupted");
                if let Err(error) = outcome {
                    eprintln!("{store} failed in {}", cell.name);
                    report.fail(cell, store, &error);
                }
                progress += &format!(" {store} {:.1}s", start.elapsed().as_secs_f64());
            }
            eprintln!("{progress}");
            stores.rotate_left(1);
        }
    }
    Ok(report)
}
