//! Vectors that may become large.

use super::mapping::{Advice, HUGE_PAGE};

const SMALL: usize = HUGE_PAGE / 2;
const AMPLE: usize = 16 * HUGE_PAGE;

/// As [`Vec::reserve`], but a large vector gets huge pages: the faults of small ones take longer
/// than filling them.
#[inline]
pub fn reserve<T>(vector: &mut Vec<T>, additional: usize) {
    if vector.capacity() - vector.len() < additional {
        grow(vector, additional);
    }
}

#[cold]
fn grow<T>(vector: &mut Vec<T>, additional: usize) {
    if (vector.len() + additional) * size_of::<T>() <= SMALL {
        return vector.reserve(additional);
    }
    // Room that is never touched costs nothing, and spares copies into small pages.
    vector.reserve(additional.max(AMPLE / size_of::<T>()));
    let (start, len) = (vector.as_mut_ptr().cast::<u8>(), vector.capacity() * size_of::<T>());
    // All of its pages, or the allocator could no longer move them in one piece.
    let before = start.addr() % rustix::param::page_size();
    // SAFETY: these are the pages that hold the vector.
    unsafe { Advice::HugePages.give(start.wrapping_sub(before), before + len) }
}
