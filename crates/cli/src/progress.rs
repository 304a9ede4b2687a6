//! Shows how far a task is, on standard error: a bar on a terminal, and otherwise one line.

use crate::output;
use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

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
