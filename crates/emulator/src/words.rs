//! Volatile words that several readers can update at once.

use crate::backend::Memory;
use crate::model::{Action, Tap};
use crate::{Result, cpu};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A fixed array of atomic words, for caches that readers fill. Accesses order nothing else.
pub struct Words {
    base: *const AtomicU64,
    count: usize,
    tap: Option<Tap>,
    _memory: Box<dyn Memory>,
}

// SAFETY: `base` points into memory that the array owns.
unsafe impl Send for Words {}
// SAFETY: every access is atomic.
unsafe impl Sync for Words {}

impl Words {
    pub(crate) fn new(mut memory: Box<dyn Memory>, count: usize, tap: Option<Tap>) -> Result<Self> {
        memory.resize(count.saturating_mul(size_of::<u64>()))?;
        memory.populate();
        Ok(Self { base: memory.span().0.cast(), count, tap, _memory: memory })
    }

    /// How many words there are.
    #[inline]
    pub fn count(&self) -> usize {
        self.count
    }

    /// The `N` words from `index` on. Panics if they are out of bounds.
    #[inline]
    pub fn load<const N: usize>(&self, index: usize) -> [u64; N] {
        let words = &self.all()[index..][..N];
        let load = || std::array::from_fn(|at| words[at].load(Relaxed));
        Tap::around(self.tap.as_ref(), Action::Read, index as u64 * 8, N * 8, load)
    }

    /// Sets one word. Panics if it is out of bounds.
    #[inline]
    pub fn store(&self, index: usize, value: u64) {
        let store = || self.all()[index].store(value, Relaxed);
        Tap::around(self.tap.as_ref(), Action::Write, index as u64 * 8, 8, store);
    }

    /// Hints that this word will be used soon.
    #[inline]
    pub fn prefetch(&self, index: usize) {
        cpu::prefetch(self.base.wrapping_add(index).cast());
    }

    #[inline]
    fn all(&self) -> &[AtomicU64] {
        // SAFETY: the span is aligned, writable, `count` words long and never resized again.
        unsafe { std::slice::from_raw_parts(self.base, self.count) }
    }
}
