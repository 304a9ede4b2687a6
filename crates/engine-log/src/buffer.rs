//! Scratch space for readers, which have only `&self` and should not allocate.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};

const MAX_KEPT: usize = 32;
const MAX_KEPT_CAPACITY: usize = 32 << 10;

thread_local! {
    static KEPT: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

/// A vector that starts empty, and whose allocation its thread keeps for the next one.
pub struct Buffer(Vec<u8>);

impl Default for Buffer {
    #[inline]
    fn default() -> Self {
        Self(KEPT.try_with(|kept| kept.borrow_mut().pop()).ok().flatten().unwrap_or_default())
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        // A thread that is ending has nowhere to keep it.
        _ = KEPT.try_with(|kept| {
            let mut kept = kept.borrow_mut();
            if kept.len() < MAX_KEPT && self.0.capacity() <= MAX_KEPT_CAPACITY {
                self.0.clear();
                kept.push(std::mem::take(&mut self.0));
            }
        });
    }
}

impl Deref for Buffer {
    type Target = Vec<u8>;

    #[inline]
    fn deref(&self) -> &Vec<u8> {
        &self.0
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut Vec<u8> {
        &mut self.0
    }
}
