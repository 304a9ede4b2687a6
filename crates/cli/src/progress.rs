//! Shows how far a task is, on standard error: a bar on a terminal, and otherwise one line.

use crate::output;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// The bar goes when this is dropped.
pub struct Progress(ProgressBar);

impl Progress {
    /// Starts task number `index`, from zero, of `tasks`.
    pub fn start(index: usize, tasks: usize, name: &str) -> Self {
        let title = format!("[{}/{tasks}] {name}", index + 1);
        let style = ProgressStyle::with_template("{prefix} {bar:24} {pos:>3}% {msg}");
        let bar = ProgressBar::new(100)
            .with_style(style.expect("the template is valid"))
            .with_finish(ProgressFinish::AndClear);
        if bar.is_hidden() {
            output::note(&title);
        }
        bar.set_prefix(title);
        Self(bar)
    }

    pub fn show(&self, step: &'static str, percent: u8) {
        self.0.set_position(percent.into());
        self.0.set_message(step);
    }
}
