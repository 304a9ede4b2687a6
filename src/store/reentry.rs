//! Turns what would be a thread's deadlock with itself into an error.

use crate::{Error, Result};
use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicU64, Ordering};

thread_local! {
    /// The stores whose locks this thread holds while it runs a user's code.
    static ENTERED: RefCell<Vec<Identity>> = const { RefCell::new(Vec::new()) };
    /// How many they are. It has no destructor, so it is cheap to read and always there.
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

/// Tells one open store from all others in the process.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Identity(u64);

/// Lives while the thread is inside a store.
pub struct Inside(());

impl Identity {
    pub fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }

    #[inline]
    pub fn ensure_outside(self) -> Result<()> {
        // Once the list has been destroyed, at the thread's exit, any nesting counts as reentry.
        let is_listed = || ENTERED.try_with(|entered| entered.borrow().contains(&self));
        if DEPTH.get() > 0 && is_listed().unwrap_or(true) { Err(Error::Reentered) } else { Ok(()) }
    }

    pub fn enter(self) -> Result<Inside> {
        self.ensure_outside()?;
        let _ = ENTERED.try_with(|entered| entered.borrow_mut().push(self));
        DEPTH.set(DEPTH.get() + 1);
        Ok(Inside(()))
    }
}

impl Drop for Inside {
    fn drop(&mut self) {
        let _ = ENTERED.try_with(|entered| entered.borrow_mut().pop());
        DEPTH.set(DEPTH.get() - 1);
    }
}
