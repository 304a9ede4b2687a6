//! The part of the key space that a scan covers.

use std::ops::Bound;

/// The order in which a scan visits keys.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    /// Ascending.
    Forward,
    /// Descending.
    Backward,
}

impl Direction {
    /// The other one.
    pub fn reversed(self) -> Self {
        if self == Self::Forward { Self::Backward } else { Self::Forward }
    }
}

/// Keys between two bounds, compared as bytes. Bounds that cross hold nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct KeyRange<'a> {
    /// The bound on the smallest key.
    pub low: Bound<&'a [u8]>,
    /// The bound on the largest key.
    pub high: Bound<&'a [u8]>,
}

impl<'a> KeyRange<'a> {
    /// Every key.
    pub const ALL: Self = Self { low: Bound::Unbounded, high: Bound::Unbounded };

    /// `key` and everything after it.
    pub fn starting_at(key: &'a [u8]) -> Self {
        Self { low: Bound::Included(key), high: Bound::Unbounded }
    }

    /// The bound at which a scan in this direction begins.
    pub fn start(&self, direction: Direction) -> Bound<&'a [u8]> {
        match direction {
            Direction::Forward => self.low,
            Direction::Backward => self.high,
        }
    }

    /// Whether a scan in this direction has left the range on reaching `key`.
    #[inline]
    pub fn is_past(&self, key: &[u8], direction: Direction) -> bool {
        // Most keys differ from a bound in the first byte, which is a table's number.
        let order = |bound: &[u8]| key.first().cmp(&bound.first()).then_with(|| key.cmp(bound));
        match (direction, self.low, self.high) {
            (Direction::Forward, _, Bound::Included(high)) => order(high).is_gt(),
            (Direction::Forward, _, Bound::Excluded(high)) => order(high).is_ge(),
            (Direction::Backward, Bound::Included(low), _) => order(low).is_lt(),
            (Direction::Backward, Bound::Excluded(low), _) => order(low).is_le(),
            _ => false,
        }
    }

    /// Whether `key` is inside.
    pub fn contains(&self, key: &[u8]) -> bool {
        !self.is_past(key, Direction::Forward) && !self.is_past(key, Direction::Backward)
    }
}
