//! Read-only views of a region, for threads that read beside its writer with no lock.
//!
//! A view has the address and length that the region had when it was made, and a share in the
//! memory there. Growth or a failed sync may give the region another mapping, but the old one
//! stays until its last view goes. The region refuses to become shorter than a living view. So
//! every address of a view stays readable, whatever offset it is asked for.
//!
//! Which bytes are at rest is known only to the region's owner: see [`Region::view`].
//!
//! [`Region::view`]: crate::Region::view

use crate::backend::{Backing, Memory, Route};
use crate::{Error, Result};
use std::ops::Range;
use std::sync::atomic::{Ordering, fence};
use std::sync::{Arc, Weak};

/// The views of one region with their lengths, oldest first.
#[derive(Default)]
pub struct Views(Vec<(Weak<()>, u64)>);

impl Views {
    pub fn add(&mut self, memory: &dyn Memory) -> Result<View> {
        let ((base, len), life) = (memory.span(), Arc::new(()));
        let view = View { base, len, backing: memory.backing()?, life };
        self.0.retain(|(life, _)| life.strong_count() > 0);
        self.0.push((Arc::downgrade(&view.life), len as u64));
        Ok(view)
    }

    /// The length of the longest living view. That is the newest, as none has been cut into.
    pub fn longest(&self) -> u64 {
        let newest = self.0.iter().rfind(|(life, _)| life.strong_count() > 0);
        // Orders the reads of the views that have ended before a cut of what they read.
        fence(Ordering::Acquire);
        newest.map_or(0, |&(_, len)| len)
    }
}

pub struct View {
    base: *mut u8,
    len: usize,
    backing: Box<dyn Backing>,
    life: Arc<()>,
}

// SAFETY: `base` points into `backing`, which is `Send`.
unsafe impl Send for View {}
// SAFETY: shared references give out only the address.
unsafe impl Sync for View {}

// SAFETY: `backing` keeps the span mapped, and `Region::resize` keeps it inside the file while
// `life` lasts. The route is indirect, so nothing is stored through it. The region's owner leaves
// alone the bytes that are read here, as `Region::view` requires.
unsafe impl Memory for View {
    fn span(&self) -> (*mut u8, usize) {
        (self.base, self.len)
    }

    fn route(&self) -> Route {
        Route::Indirect
    }

    fn resize(&mut self, _len: usize) -> Result<()> {
        Err(Error::ReadOnly)
    }

    fn read_ahead(&self, range: Range<usize>) {
        self.backing.read_ahead(range);
    }
}
