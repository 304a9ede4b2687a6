//! Cuts a record into pieces where whole ones would fill leaves badly.
//!
//! A leaf holds only one record of 2,100 bytes, and is then half empty. As three cells with the same
//! key, which follow each other in the tree, such records fill 86% of it.

use super::cell::Layout;
use super::node::capacity;
use super::page::PageSize;
use std::ops::Range;

pub const MOST_PIECES: u8 = 8;

/// Each piece repeats the key, and its header has a byte for the length.
const LONGEST_KEY: usize = u8::MAX as usize;

/// A record is cut only if it would take more than this share of its own length.
const TOLERATED_PERCENT: usize = 117;

/// Which of its record's cells a cell is. Cells are ordered by key and then by `index`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Piece {
    pub index: u8,
    pub last: u8,
}

impl Piece {
    pub const WHOLE: Self = Self { index: 0, last: 0 };
}

/// How a value is cut. All pieces but the first have one length.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Cut {
    pub first_len: usize,
    pub piece_len: usize,
    pub last: u8,
}

impl Cut {
    /// The fewest pieces that waste little, or else those that waste least.
    #[inline]
    pub fn plan(size: PageSize, key_len: usize, value_len: usize) -> Self {
        let whole = Self { first_len: value_len, piece_len: 0, last: 0 };
        let (layout, capacity) = (Layout::of(size, key_len, value_len), capacity(size));
        let Layout { frame, pointers, tail_len } = layout;
        let piece_len = |count: usize| (pointers + tail_len).div_ceil(count);
        // With leaves full of its like.
        let taken = |count: usize| {
            value_len - tail_len + count * capacity / (capacity / (frame + piece_len(count)))
        };
        let is_tolerated = |count| 100 * taken(count) <= TOLERATED_PERCENT * (key_len + value_len);
        let is_small = frame + piece_len(1) <= capacity / usize::from(MOST_PIECES);
        if is_small || key_len > LONGEST_KEY.min(size.max_key_field()) || is_tolerated(1) {
            return whole;
        }
        let leaves_first_a_tail = |&count: &usize| (count - 1) * piece_len(count) < tail_len;
        let counts = (1..=MOST_PIECES.into()).filter(leaves_first_a_tail);
        let tolerated = counts.clone().find(|&count| is_tolerated(count));
        tolerated.or_else(|| counts.min_by_key(|&count| taken(count))).map_or(whole, |count| Self {
            first_len: value_len - (count - 1) * piece_len(count),
            piece_len: piece_len(count),
            last: count as u8 - 1,
        })
    }

    pub fn value_len(self) -> usize {
        self.first_len + usize::from(self.last) * self.piece_len
    }

    /// Each piece, and the bytes of the value that it holds.
    #[inline]
    pub fn pieces(self) -> impl Iterator<Item = (Piece, Range<usize>)> {
        (0..=self.last).map(move |index| {
            let end = self.first_len + usize::from(index) * self.piece_len;
            let start = if index == 0 { 0 } else { end - self.piece_len };
            (Piece { index, last: self.last }, start..end)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_of_any_length_fill_their_pages() {
        let size = PageSize::new(4096).unwrap();
        for (key_len, len) in
            [9, 33].into_iter().flat_map(|key| (100..30_000).map(move |n| (key, n)))
        {
            let cut = Cut::plan(size, key_len, len);
            let taken = |(_, bytes): (Piece, Range<usize>)| {
                let Layout { frame, pointers, tail_len } = Layout::of(size, key_len, bytes.len());
                let in_leaf = capacity(size) / (capacity(size) / (frame + pointers + tail_len));
                (bytes.len() - tail_len).next_multiple_of(size.bytes()) + in_leaf
            };
            let all: usize = cut.pieces().map(taken).sum();
            assert_eq!(cut.pieces().last().unwrap().1.end, len);
            let percent = if key_len == 9 { 119 } else { 125 };
            assert!(
                100 * all <= percent * (key_len + len),
                "{key_len}, {len}: {cut:?} takes {all}"
            );
        }
        assert_eq!(Cut::plan(size, 9, 1000).last, 0);
    }
}
