//! Growth ahead of need.
//!
//! In memory, zeroing new pages takes as long as filling them. So a file or region that keeps
//! growing has its next pages made by another thread.

use crate::Result;
use std::thread::{self, JoinHandle};

#[derive(Default)]
pub struct Ahead(Option<JoinHandle<Option<u64>>>);

impl Ahead {
    /// Starts `grow`, which reaches `len` or leaves the length as it was. Does nothing if some
    /// growth is under way already, or no thread can be had.
    pub fn start(&mut self, len: u64, grow: impl FnOnce() -> Result<()> + Send + 'static) {
        if self.0.is_none() {
            let builder = thread::Builder::new().name("nvstore-growth".into());
            self.0 = builder.spawn(move || grow().ok().map(|()| len)).ok();
        }
    }

    /// Waits, and returns the length if it has grown.
    pub fn finish(&mut self) -> Option<u64> {
        self.0.take()?.join().ok()?
    }
}
