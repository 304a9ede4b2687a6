//! Buffers that each thread reuses. Readers that have only `&self` need not allocate, and writers
//! that take turns at a pool each work in lines that their own processor holds.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};

/// A thread keeps this many buffers, each of this capacity at most.
const KEPT: usize = 32;
const LARGEST_KEPT: usize = 64 << 10;

/// An owner keeps a larger one for as long as it fills it, up to this length.
const LARGEST_OWNED: usize = 4 << 20;

thread_local! {
    static SPARE: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

/// A vector that starts empty, and whose allocation its thread keeps for the next one.
#[derive(Clone)]
pub struct Scratch(Vec<u8>);

impl Scratch {
    /// Lends `work` a buffer that may hold old bytes, which spares zeroing it. Calls may nest.
    #[inline]
    pub fn lend<T>(work: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        work(&mut Self(Self::spare()))
    }

    /// A buffer with no allocation, until it is [renewed](Scratch::renew).
    pub(crate) const fn released() -> Self {
        Self(Vec::new())
    }

    /// Takes an allocation from the thread, if it has none.
    #[inline]
    pub(crate) fn renew(&mut self) {
        if self.0.capacity() == 0 {
            self.0 = Self::spare();
            self.0.clear();
        }
    }

    /// Empties the buffer, and gives its allocation to the thread.
    #[inline]
    pub(crate) fn release(&mut self) {
        if (LARGEST_KEPT / 2..=LARGEST_OWNED).contains(&self.0.len()) {
            self.0.clear();
        } else if self.0.capacity() > 0 {
            *self = Self::released();
        }
    }

    #[inline]
    fn spare() -> Vec<u8> {
        SPARE.try_with(|spare| spare.borrow_mut().pop()).ok().flatten().unwrap_or_default()
    }
}

impl Default for Scratch {
    #[inline]
    fn default() -> Self {
        let mut scratch = Self(Self::spare());
        scratch.clear();
        scratch
    }
}

impl Drop for Scratch {
    #[inline]
    fn drop(&mut self) {
        if !(1..=LARGEST_KEPT).contains(&self.0.capacity()) {
            return;
        }
        // A thread that is ending has nowhere to keep it.
        _ = SPARE.try_with(|spare| {
            let mut spare = spare.borrow_mut();
            if spare.len() < KEPT {
                spare.push(std::mem::take(&mut self.0));
            }
        });
    }
}

impl Deref for Scratch {
    type Target = Vec<u8>;

    #[inline]
    fn deref(&self) -> &Vec<u8> {
        &self.0
    }
}

impl DerefMut for Scratch {
    #[inline]
    fn deref_mut(&mut self) -> &mut Vec<u8> {
        &mut self.0
    }
}

impl AsRef<[u8]> for Scratch {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}
