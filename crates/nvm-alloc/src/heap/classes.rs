//! The sizes that small blocks come in.

use crate::Geometry;

/// Each band of classes: the size before its first, its last size, and the step between them.
/// From 512 bytes on, blocks are whole lines and waste about a sixteenth at most.
const BANDS: [(usize, usize, usize); 3] = [(16, 512, 16), (512, 2048, 64), (2048, 4096, 128)];

pub const CLASSES: usize = 31 + 24 + 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Class {
    index: u8,
    size: u16,
}

impl Class {
    /// The smallest class that holds `size` bytes, or `None` if they need an extent.
    #[inline]
    pub fn of(size: usize, geometry: Geometry) -> Option<Self> {
        if size > geometry.chunk_size / 4 {
            return None;
        }
        let mut first = 0;
        for (floor, last, step) in BANDS {
            if size <= last {
                let steps = size.saturating_sub(floor).div_ceil(step).max(1);
                let (index, size) = (first + steps - 1, floor + steps * step);
                return Some(Self { index: index as u8, size: size as u16 });
            }
            first += (last - floor) / step;
        }
        None
    }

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

    #[test]
    fn classes_are_dense_tight_and_stable_under_padding() {
        let geometry = Geometry { chunk_size: 64 << 10, log_size: 4096 };
        let mut previous = Class::of(1, geometry).unwrap();
        assert_eq!((previous.index(), previous.size()), (0, 32));
        for size in 2..=4096 {
            let class = Class::of(size, geometry).unwrap();
            assert_eq!(class.index(), previous.index() + usize::from(size > previous.size()));
            assert!(class.size() >= size && class.size() - size < 32.max(size / 7));
            assert_eq!(Class::of(size.next_multiple_of(16), geometry), Some(class));
            previous = class;
        }
        assert_eq!(previous.index(), CLASSES - 1);
        assert_eq!(Class::of(4097, geometry), None);
    }
}
