//! Shows how far a task is, on standard error: a bar on a terminal, and otherwise one line.

use crate::output;
use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use std::fmt::Display;
use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

/// How long work goes on before it is shown, and then between two frames.
const TICK: Duration = Duration::from_millis(250);

/// The bar goes when this is dropped.
pub struct Progress(ProgressBar);

impl Progress {
    /// Starts task number `index`, from zero, of `tasks`.
    pub fn start(index: usize, tasks: usize, name: &str) -> Self {
        Self::new(ProgressBar::new(100), "{prefix} {bar:24} {pos:>3}% {msg}", index, tasks, name)
    }

    /// Starts a task whose end is not known, beside others that run at the same time.
    pub fn start_counting(among: &MultiProgress, index: usize, tasks: usize, name: &str) -> Self {
        let bar = among.add(ProgressBar::no_length());
        Self::new(bar, "{prefix} {human_pos} {msg}", index, tasks, name)
    }

    fn new(bar: ProgressBar, template: &str, index: usize, tasks: usize, name: &str) -> Self {
        let title = format!("[{}/{tasks}] {name}", index + 1);
        let style = ProgressStyle::with_template(template);
        let bar = bar
            .with_style(style.expect("the template is valid"))
            .with_finish(ProgressFinish::AndClear);
        if bar.is_hidden() {
            output::note(&title);
        }
        bar.set_prefix(title);
        Self(bar)
    }

    pub fn show(&self, step: &'static str, percent: u8) {
        self.show_count(percent.into(), step);
    }

    pub fn show_count(&self, count: u64, of: &'static str) {
        self.0.set_position(count);
        self.0.set_message(of);
    }
}

/// A spinner for work that is usually quick. It shows only on a terminal, and goes when dropped.
pub struct Working(Option<(Sender<()>, JoinHandle<()>)>);

impl Working {
    pub fn start(task: impl Display) -> Self {
        if !io::stderr().is_terminal() {
            return Self(None);
        }
        let (task, (stop, stopped)) = (output::printable(&task.to_string()), mpsc::channel());
        let spin = move || {
            let style = ProgressStyle::with_template("{spinner} {msg} {elapsed}");
            let spinner = ProgressBar::new_spinner().with_message(task);
            spinner.set_style(style.expect("the template is valid"));
            while stopped.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                spinner.tick();
            }
            spinner.finish_and_clear();
        };
        Self(thread::Builder::new().spawn(spin).ok().map(|thread| (stop, thread)))
    }

    /// Spins for as long as `work` runs.
    pub fn until<T>(self, work: impl FnOnce() -> T) -> T {
        work()
    }
}

impl Drop for Working {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            // The line must be clear before anything else is printed.
            let _ = thread.join();
        }
    }
}
