//! Buffers that each thread reuses, so that encoding and fetching allocate nothing.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};

/// A thread keeps this many buffers, each of this capacity at most.
const KEPT: usize = 4;
const LARGEST_KEPT: usize = 64 << 10;

thread_local! {
    static SPARE: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

pub struct Scratch(Vec<u8>);

impl Scratch {
    #[inline]
    pub fn empty() -> Self {
        Self(SPARE.try_with(|spare| spare.borrow_mut().pop()).ok().flatten().unwrap_or_default())
    }
}

impl Drop for Scratch {
    #[inline]
    fn drop(&mut self) {
        self.0.clear();
        // At the thread's exit there is nowhere to keep it.
        let _ = SPARE.try_with(|spare| {
            let mut spare = spare.borrow_mut();
            if spare.len() < KEPT && self.0.capacity() <= LARGEST_KEPT {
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
