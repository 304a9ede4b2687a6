//! Does a [`Job`] in a child process, and then kills that process with its engines still open.
//!
//! The child is this executable with a hidden subcommand. It reads one job as a line of JSON,
//! answers with [`Message`] lines, and waits to be killed. If its input ends first, the parent has
//! died: it stops, and removes the scratch folder in the parent's place.

use crate::{Error, Result, choices, interrupt, output};
use nvstore_engine_core::EngineSpec;
use nvstore_ycsb::{self as ycsb, Cell, Control, Phase, Row};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{env, fs, thread};

pub const COMMAND: &str = "__worker";

/// How soon the parent notices Ctrl-C.
const POLL: Duration = Duration::from_millis(50);

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub engine: String,
    pub cell: Cell,
    /// A scratch folder that holds nothing but this cell's stores.
    pub folder: std::ffi::OsString,
    pub task: Task,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Task {
    /// Runs the cell. The answer is [`Ran`].
    Run,
    /// Reopens it after this many resumes, and perhaps resumes it once more. The answer is the
    /// `Duration` of the reopening.
    Recover { resumes: u32, verify: bool, resume: bool },
}

#[derive(Serialize, Deserialize)]
pub struct Ran {
    pub row: Row,
    pub peak_rss_bytes: Option<u64>,
}

#[derive(Serialize, Deserialize)]
enum Message {
    Progress(Phase, u8),
    Answer(serde_json::Value),
    Failed(String),
}

/// Kills and reaps the child however its parent's work ends.
struct Doomed(Child);

impl Drop for Doomed {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Job {
    /// The parent's side. The child is dead by the time this returns.
    pub fn delegate<T: DeserializeOwned>(&self, progress: impl Fn(Phase, u8)) -> Result<T> {
        let mut child = self.start().map_err(|cause| Error::cannot("start a worker", cause))?;
        let answers = BufReader::new(child.0.stdout.take().expect("the output is piped"));
        let (sender, lines) = mpsc::sync_channel(64);
        thread::spawn(move || {
            answers.split(b'\n').map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        loop {
            interrupt::check()?;
            let line = match lines.recv_timeout(POLL) {
                Ok(line) => line,
                Err(RecvTimeoutError::Timeout) => continue,
                Err(RecvTimeoutError::Disconnected) => return Err(child.cause_of_death()),
            };
            match serde_json::from_slice(&line) {
                Ok(Message::Progress(phase, percent)) => progress(phase, percent),
                Ok(Message::Answer(value)) => return T::deserialize(value).map_err(Error::failed),
                Ok(Message::Failed(cause)) => return Err(Error::Failed(cause)),
                Err(_) if line.is_empty() => {}
                // Something that an engine printed.
                Err(_) => output::note(String::from_utf8_lossy(&line)),
            }
        }
    }

    fn start(&self) -> io::Result<Doomed> {
        let mut command = Command::new(env::current_exe()?);
        // In a group of its own, it outlives any signal from the terminal and can clean up.
        command.arg(COMMAND).process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = Doomed(command.spawn()?);
        let input = child.0.stdin.as_mut().expect("the input is piped");
        writeln!(input, "{}", serde_json::to_string(self)?)?;
        Ok(child)
    }

    /// Calls `answer` while the engines are still open.
    fn perform(
        &self,
        engine: &EngineSpec,
        control: Control,
        answer: impl FnOnce(Message),
    ) -> ycsb::Result<()> {
        let folder = PathBuf::from(&self.folder);
        match self.task {
            Task::Run => {
                let finished = ycsb::run(engine, &self.cell, &folder, control)?;
                let ran = Ran { row: finished.row.clone(), peak_rss_bytes: peak_rss_bytes() };
                answer(Message::Answer(serde_json::json!(ran)));
            }
            Task::Recover { resumes, verify, resume } => {
                let mut recovered = ycsb::recover(engine, &self.cell, &folder, resumes)?;
                if verify {
                    recovered.verify(control)?;
                }
                if resume {
                    recovered.resume(control)?;
                }
                answer(Message::Answer(serde_json::json!(recovered.time)));
            }
        }
        Ok(())
    }
}

impl Doomed {
    fn cause_of_death(&mut self) -> Error {
        match self.0.wait() {
            Err(cause) => Error::cannot("wait for the worker", cause),
            Ok(status) => Error::Failed(format!(
                "the worker died ({status}); if memory ran out, use fewer --records"
            )),
        }
    }
}

/// The child's side.
pub fn serve(engines: &[EngineSpec]) -> Result<()> {
    let mut line = String::new();
    io::stdin().read_line(&mut line).map_err(|cause| Error::cannot("read a job", cause))?;
    let job: Job =
        serde_json::from_str(&line).map_err(|cause| Error::cannot("read a job", cause))?;
    let engine = choices::choose("engine", &job.engine, engines, |engine| engine.name)?;

    let orphaned = AtomicBool::new(false);
    thread::scope(|scope| {
        let (watching, watched) = mpsc::sync_channel(0);
        let orphaned = &orphaned;
        let watcher = scope.spawn(move || {
            let _ = watching.send(());
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            orphaned.store(true, Ordering::Relaxed);
        });
        // A thread that is still starting would disturb the timing of a short recovery.
        let _ = watched.recv();
        let progress = |phase, percent| send(&Message::Progress(phase, percent));
        let control = Control { cancel: orphaned, progress: &progress };
        let answer_and_wait = |answer| {
            send(&answer);
            let _ = watcher.join();
        };
        let perform =
            std::panic::AssertUnwindSafe(|| job.perform(&engine, control, answer_and_wait));
        match std::panic::catch_unwind(perform) {
            Ok(Ok(())) => {}
            Ok(Err(cause)) => send(&Message::Failed(explain(cause))),
            Err(_) => send(&Message::Failed("the engine panicked".into())),
        }
    });
    fs::remove_dir_all(&job.folder).map_err(|cause| Error::cannot("remove scratch files", cause))
}

fn explain(cause: ycsb::Error) -> String {
    match cause {
        ycsb::Error::Engine(nvstore_engine_core::Error::Full) => {
            "the directory ran out of room; use fewer --records or another --dir".into()
        }
        other => other.to_string(),
    }
}

/// The first newline ends any line that an engine left unfinished. If the write fails the parent
/// is gone, which the end of the input shows too.
fn send(message: &Message) {
    let _ = io::stdout().write_all(format!("\n{}\n", serde_json::json!(message)).as_bytes());
}

/// The most memory that this process has had resident, where the system says.
fn peak_rss_bytes() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(peak.trim().strip_suffix(" kB")?.parse::<u64>().ok()? << 10)
}
