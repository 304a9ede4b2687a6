//! A value that counts its changes, so that copies are compared without being read.

use std::ops::{Deref, DerefMut};

#[derive(Clone, Copy)]
pub struct Versioned<T> {
    value: T,
    version: u64,
}

impl<T: Copy + PartialEq> Versioned<T> {
    pub fn new(value: T) -> Self {
        Self { value, version: 0 }
    }

    /// Whether the value is still that of an `earlier` copy.
    #[inline]
    pub fn equals(&self, earlier: &Self) -> bool {
        self.version == earlier.version || self.value == earlier.value
    }

    /// Brings this copy up to date. A needless store would take its lines from other processors.
    #[inline]
    pub fn follow(&mut self, later: &Self) {
        if self.version != later.version {
            *self = *later;
        }
    }
}

impl<T> Deref for Versioned<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Versioned<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        self.version += 1;
        &mut self.value
    }
}
