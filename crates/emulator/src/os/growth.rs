//! Lengthens a mapped file, now or ahead of need.
//!
//! Zeroing new pages takes as long as filling them, so a file in memory that keeps growing has its
//! next pages made by another thread.

use super::file::OsFile;
use super::mapping::{Advice, HUGE_PAGE, Mapping};
use crate::{Medium, Result};
use std::ops::Range;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

/// Lengthens a file that ends at `added.start`, with blocks that are allocated. After an error the
/// file has its old length.
pub fn grow(file: &OsFile, mapping: &Mapping, added: Range<usize>) -> Result<()> {
    let Range { start, end } = added;
    let allocate = || {
        if file.medium == Medium::Tmpfs {
            file.set_len(end as u64)?;
            file.make_huge(mapping, start / HUGE_PAGE * HUGE_PAGE..end / HUGE_PAGE * HUGE_PAGE)?;
        }
        file.allocate(start as u64..end as u64)
    };
    allocate().or_else(|error| file.set_len(start as u64).and(Err(error)))?;
    if file.medium != Medium::Disk {
        mapping.advise(start - start % rustix::param::page_size()..end, Advice::Populate);
    }
    Ok(())
}

/// Growth that is under way on another thread.
#[derive(Default)]
pub struct Ahead(Option<JoinHandle<Option<usize>>>);

impl Ahead {
    /// Does nothing if some is under way already, or no thread can be had.
    pub fn start(&mut self, file: &Arc<OsFile>, mapping: &Mapping, added: Range<usize>) {
        if self.0.is_none() {
            let (file, mapping, end) = (file.clone(), mapping.clone(), added.end);
            self.0 = in_background(move || grow(&file, &mapping, added).ok().map(|()| end));
        }
    }

    /// Waits, and returns the file's length if it has grown.
    pub fn finish(&mut self) -> Option<usize> {
        self.0.take()?.join().ok()?
    }
}

pub fn in_background<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<JoinHandle<T>> {
    thread::Builder::new().name("nvstore-growth".into()).spawn(work).ok()
}
