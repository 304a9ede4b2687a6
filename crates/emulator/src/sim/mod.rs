//! Storage in memory that records every step towards persistence, and can be made to fail.
//!
//! Engines cannot tell it from a real directory. What a crash would leave of a trace is for the
//! trace's reader to work out.

mod handles;
mod state;
mod trace;

pub use state::Fault;
pub use trace::{FileId, Step, Via};

use crate::{Access, Medium, Site, Storage};
use state::State;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

/// The contents of a directory, by name.
pub type Image = BTreeMap<String, Vec<u8>>;

/// A simulated directory. Clones share it.
#[derive(Clone)]
pub struct Sim(Arc<Mutex<State>>);

impl Sim {
    /// A directory that holds `image`. Its files are numbered from zero in the order of their
    /// names. Regions take the sync path on [`Medium::Disk`] and use cache lines otherwise.
    pub fn new(medium: Medium, image: Image) -> Self {
        Self(Arc::new(Mutex::new(State::new(medium, image))))
    }

    /// The directory as a newly started process would find it.
    pub fn storage(&self, access: Access) -> Storage {
        Storage::over(Arc::new(self.clone()), access)
    }

    /// What a reader would see now, durable or not.
    pub fn image(&self) -> Image {
        self.state().image()
    }

    /// Sets where [`Storage::entropy`] starts. Equal seeds and equal calls give equal bytes.
    pub fn seed(&self, seed: u64) {
        self.state().entropy = seed;
    }

    /// Starts recording steps.
    pub fn start_trace(&self) {
        self.state().trace.get_or_insert_default();
    }

    /// The steps since the trace was started or last taken.
    pub fn take_trace(&self) -> Vec<Step> {
        self.state().trace.as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// Makes every flush, fence and sync that is called from `site` do nothing.
    pub fn disable(&self, site: Site) {
        self.state().disabled = Some(site);
    }

    /// How many calls that can fail have been made.
    pub fn io_count(&self) -> u64 {
        self.state().io_count
    }

    /// Arranges a fault, in place of any earlier one.
    pub fn inject(&self, fault: Option<Fault>) {
        self.state().fault = fault;
    }

    fn state(&self) -> MutexGuard<'_, State> {
        crate::lock(&self.0)
    }
}
