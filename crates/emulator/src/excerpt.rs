//! Bytes that are located once and then read piece by piece.

use crate::cpu;
use crate::model::{Action, Tap};
use crate::region::lines;

/// A part of a region, or plain memory. Only the pieces that are read count as accesses.
#[derive(Clone, Copy)]
pub struct Excerpt<'a> {
    pub(crate) bytes: &'a [u8],
    /// With the offset of `bytes` in their region.
    pub(crate) tap: Option<(&'a Tap, u64)>,
}

impl<'a> Excerpt<'a> {
    /// Borrows `len` bytes. Panics if they are out of bounds.
    #[inline(always)]
    pub fn read(&self, start: usize, len: usize) -> &'a [u8] {
        let bytes = &self.bytes[start..start + len];
        if let Some((tap, offset)) = self.tap {
            tap.charge(Action::Read, offset + start as u64, len, move || prefetch(bytes));
        }
        bytes
    }

    /// Hints that the line with this byte will be read soon. The device model does not see hints.
    #[inline(always)]
    pub fn prefetch_line(&self, start: usize) {
        cpu::prefetch(self.bytes.as_ptr().wrapping_add(start));
    }
}

fn prefetch(bytes: &[u8]) {
    lines(bytes.as_ptr().addr(), bytes.len())
        .for_each(|line| cpu::prefetch(bytes.as_ptr().with_addr(line)));
}

impl<'a> From<&'a [u8]> for Excerpt<'a> {
    #[inline]
    fn from(bytes: &'a [u8]) -> Self {
        Self { bytes, tap: None }
    }
}
