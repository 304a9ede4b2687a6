//! Scratch space for readers, which have no `&mut` to keep any in.

use std::cell::RefCell;

/// A buffer that held a large value is not worth keeping.
const MAX_KEPT: usize = 128 << 10;

thread_local! {
    static SPARE: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

/// Lends a buffer with arbitrary contents. Calls may nest.
pub fn with_buffer<T>(work: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    // `try_with`, because a store may be read from another thread-local's destructor.
    let spare = SPARE.try_with(|spare| spare.borrow_mut().pop());
    let mut buffer = spare.ok().flatten().unwrap_or_default();
    let outcome = work(&mut buffer);
    if buffer.capacity() <= MAX_KEPT {
        let _ = SPARE.try_with(|spare| spare.borrow_mut().push(buffer));
    }
    outcome
}
