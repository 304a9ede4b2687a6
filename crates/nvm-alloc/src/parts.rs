//! What a change has written in a block, which spares the sync a search for it.

use std::ops::Range;

/// The only bytes of a payload that a change has written: some at its start, and two ranges after
/// those. Any of the three may be empty.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Parts {
    lead: u32,
    ranges: [[u32; 2]; 2],
}

impl Parts {
    /// `ranges` are in order.
    #[inline]
    pub fn new(lead: usize, ranges: [Range<usize>; 2]) -> Self {
        let bounds = |range: &Range<usize>| [range.start as u32, range.end as u32];
        Self { lead: lead as u32, ranges: [bounds(&ranges[0]), bounds(&ranges[1])] }
    }

    /// The same bytes of a block whose header, which changes with them, has this length.
    #[inline]
    pub(crate) fn after(self, header: usize) -> Self {
        let (header, [[a, b], [c, d]]) = (header as u32, self.ranges);
        Self {
            lead: header + self.lead,
            ranges: [[header + a, header + b], [header + c, header + d]],
        }
    }

    /// Reports those that are not empty.
    #[inline(always)]
    pub(crate) fn for_each(self, mut report: impl FnMut(Range<usize>)) {
        for [start, end] in [[0, self.lead], self.ranges[0], self.ranges[1]] {
            if start < end {
                report(start as usize..end as usize);
            }
        }
    }

    /// Whether these are the only differences between two payloads.
    pub(crate) fn explain(self, old: &[u8], new: &[u8]) -> bool {
        let mut rebuilt = old.to_vec();
        self.for_each(|range| rebuilt[range.clone()].copy_from_slice(&new[range]));
        rebuilt == new
    }
}
