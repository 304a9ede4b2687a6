//! The sizes that small blocks come in.

use crate::layout::Format;
use crate::ptr::{HALF_UNIT, UNIT};

/// Each band of classes: the size before its first, its last size, and the step between them.
/// From 512 bytes on, blocks are whole lines and waste about a sixteenth at most.
const BANDS: [(usize, usize, usize); 3] = [(16, 512, UNIT), (512, 2048, 64), (2048, 4096, 128)];

const BANDED: usize = 31 + 24 + 16;

/// A dense pool has classes halfway between the smallest, from 40 bytes on. They are few, since
/// each class that is in use has a slab partly empty.
const HALFWAY: usize = 10;
const BEFORE_HALFWAY: usize = 32;

pub const MOST_CLASSES: usize = BANDED + HALFWAY;

/// The classes of one pool.
#[derive(Debug, Clone, Copy)]
pub struct Classes {
    largest: usize,
    halfway: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Class {
    index: u8,
    size: u16,
}

impl Classes {
    pub fn new(format: Format) -> Self {
        let halfway = if format.is_dense() { HALFWAY } else { 0 };
        Self { largest: format.geometry.chunk_size / 4, halfway }
    }

    pub fn count(self) -> usize {
        BANDED + self.halfway
    }

    /// Those that the pool's chunks have room for.
    pub fn all(self) -> impl Iterator<Item = Class> {
        std::iter::successors(self.of(0), move |class| self.of(class.size() + 1))
    }

    /// The smallest class that holds `size` bytes, or `None` if they need an extent.
    #[inline]
    pub fn of(self, size: usize) -> Option<Class> {
        let past = size.wrapping_sub(BEFORE_HALFWAY + 1);
        if past / UNIT < self.halfway && past % UNIT < HALF_UNIT {
            let (index, size) = (BANDED + past / UNIT, size.next_multiple_of(HALF_UNIT));
            return Some(Class { index: index as u8, size: size as u16 });
        } else if size > self.largest {
            return None;
        }
        let mut first = 0;
        for (floor, last, step) in BANDS {
            if size <= last {
                let steps = size.saturating_sub(floor).div_ceil(step).max(1);
                let (index, size) = (first + steps - 1, floor + steps * step);
                return Some(Class { index: index as u8, size: size as u16 });
            }
            first += (last - floor) / step;
        }
        None
    }
}

impl Class {
    #[inline]
    pub fn index(self) -> usize {
        self.index.into()
    }

    #[inline]
    pub fn size(self) -> usize {
        self.size.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Geometry;
    use std::collections::BTreeMap;

    #[test]
    fn classes_are_dense_tight_and_stable_under_padding() {
        let newest = Format::newest(Geometry { chunk_size: 64 << 10, log_size: 4096 }, 0);
        for (version, count, of_119) in [(2, 71, 128), (3, 81, 120)] {
            let (classes, mut sizes) =
                (Classes::new(Format { version, ..newest }), BTreeMap::new());
            for size in 1..=4096 {
                let class = classes.of(size).unwrap();
                assert_eq!(*sizes.entry(class.index()).or_insert(class.size()), class.size());
                assert!(class.size() >= size && class.size() - size < 32.max(size / 7));
                assert_eq!(classes.of(size.next_multiple_of(HALF_UNIT)), Some(class));
            }
            assert!(sizes.into_keys().eq(0..count) && classes.count() == count);
            assert_eq!((classes.of(119).unwrap().size(), classes.of(4097)), (of_119, None));
        }
    }
}
