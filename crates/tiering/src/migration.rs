//! Which blocks of a moving volume are at its destination.

use std::ops::Range;

/// A bit for each block, set once the block has been copied or written there. Blocks past the end,
/// which the volume has gained since, count as set.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Migration {
    words: Vec<u64>,
    left: u64,
    /// Every word before this is full.
    cursor: usize,
}

impl Migration {
    /// Of a volume that has not begun to move.
    pub fn new(blocks: u64) -> Self {
        let words = vec![0; blocks.div_ceil(64) as usize];
        let mut migration = Self::from_words(words);
        migration.mark(blocks..u64::MAX);
        migration
    }

    /// The inverse of [`words`](Self::words).
    pub fn from_words(words: Vec<u64>) -> Self {
        let left = words.iter().map(|word| u64::from(word.count_zeros())).sum();
        Self { words, left, cursor: 0 }
    }

    /// The bits, lowest first.
    pub fn words(&self) -> &[u64] {
        &self.words
    }

    /// The number of blocks that are still at the source.
    pub fn left(&self) -> u64 {
        self.left
    }

    /// Whether a block is to be read at the destination.
    pub fn has_moved(&self, block: u64) -> bool {
        self.words.get((block / 64) as usize).is_none_or(|word| word >> (block % 64) & 1 == 1)
    }

    /// Notes that blocks are now at the destination.
    pub fn mark(&mut self, blocks: Range<u64>) {
        for block in blocks.start..blocks.end.min(64 * self.words.len() as u64) {
            self.left -= u64::from(!self.has_moved(block));
            self.words[(block / 64) as usize] |= 1 << (block % 64);
        }
    }

    /// The longest start of `blocks` that is all on one side, and whether that is the destination.
    pub fn run(&self, blocks: Range<u64>) -> (Range<u64>, bool) {
        let has_moved = self.has_moved(blocks.start);
        let end = blocks.clone().find(|&block| self.has_moved(block) != has_moved);
        (blocks.start..end.unwrap_or(blocks.end), has_moved)
    }

    /// Up to `most` blocks, from the first that is still to be copied. Some of the others may have
    /// moved, and copying those would overwrite newer data.
    pub fn next_window(&mut self, most: u64) -> Option<Range<u64>> {
        self.cursor += self.words[self.cursor..].iter().position(|&word| word != u64::MAX)?;
        let first = 64 * self.cursor as u64 + u64::from(self.words[self.cursor].trailing_ones());
        let last = (first..first + most).rfind(|&block| !self.has_moved(block))?;
        Some(first..last + 1)
    }

    /// Takes from `window` its first run that is still at the source.
    pub fn pending(&self, window: &mut Range<u64>) -> Option<Range<u64>> {
        let first = window.find(|&block| !self.has_moved(block))?;
        let (run, _) = self.run(first..window.end);
        window.start = run.end;
        Some(run)
    }
}
