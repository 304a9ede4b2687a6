//! Finds a key in a node.
//!
//! Keys are compared by their heads: the first 16 bytes, padded with zeros, as one number. Only
//! equal heads need the whole keys. The parent's separators bound a node's heads, so the sought
//! head's place between them gives a guess: where to probe first, and which lines to fetch before
//! the node's header has arrived. A bad guess costs three probes before the binary search.

use super::{Node, field};
use crate::paged::cell::{CELL_HEADER_SIZE, CellHeader};
use crate::paged::file::PageFile;
use nvstore_emulator::LINE;
use nvstore_engine_core::Result;
use std::cmp::Ordering;
use std::ops::Range;

const HEAD: usize = size_of::<u128>();

/// By length, the bits of a head that a key fills.
static FILLED: [u128; HEAD + 1] = {
    let (mut masks, mut len) = ([0; HEAD + 1], 1);
    while len <= HEAD {
        masks[len] = u128::MAX << (8 * (HEAD - len));
        len += 1;
    }
    masks
};

/// A leaf has this many keys fetched at once, since each probe waits for the one before.
const FETCHED_KEYS: usize = 8;
/// The bytes fetched where a record is guessed to be, and at the start of a branch for its offsets.
const FETCHED_RECORD: usize = 1024;
const FETCHED_OFFSETS: usize = 5 * LINE;

/// How far the probes after the guess go from the one before.
const STRIDES: [usize; 2] = [1, 8];

/// A fraction of a node, in 65,536ths.
#[derive(Clone, Copy)]
struct Place(u16);

impl Place {
    #[inline]
    fn of(self, whole: usize) -> usize {
        (usize::from(self.0) * whole) >> u16::BITS
    }
}

/// A key on its way down the tree.
#[derive(Clone, Copy)]
pub struct Sought<'a> {
    key: &'a [u8],
    /// The index of one of its pieces.
    piece: u8,
    head: u128,
    /// The heads of the separators around the next node. The tree's edges have none.
    low: Option<u128>,
    high: Option<u128>,
}

impl<'a> Sought<'a> {
    #[inline]
    pub fn new(key: &'a [u8], piece: u8) -> Self {
        Self { key, piece, head: head_of(key), low: None, high: None }
    }

    #[inline(always)]
    fn guess(&self) -> Option<Place> {
        let low = self.low?;
        let (part, whole) = (self.head.checked_sub(low)?, self.high?.checked_sub(low)?);
        // Their top bits are enough, and divide much faster.
        let dropped = whole.checked_ilog2()?.saturating_sub(u32::BITS);
        let (part, whole) = ((part >> dropped) as u64, (whole >> dropped) as u64);
        Some(Place(((part << u16::BITS) / whole).try_into().unwrap_or(u16::MAX)))
    }
}

#[inline]
fn head_of(key: &[u8]) -> u128 {
    let (mut head, len) = ([0; HEAD], key.len().min(HEAD));
    head[..len].copy_from_slice(&key[..len]);
    u128::from_be_bytes(head)
}

impl Node<'_> {
    /// In a leaf: the index of the first key that is not below `sought`, and whether it is equal.
    #[inline(always)]
    pub fn search(&self, file: &PageFile, sought: &Sought) -> Result<(usize, bool)> {
        let guess = sought.guess();
        if let Some(place) = guess {
            // Cells run from the page's end downwards.
            let end = self.size.bytes() - place.of(self.size.bytes());
            self.fetch(end.saturating_sub(FETCHED_RECORD)..self.size.bytes().min(end + LINE));
        }
        let count = self.len();
        for part in 0..FETCHED_KEYS.min(count) {
            let index = if count <= FETCHED_KEYS { part } else { part * count / FETCHED_KEYS };
            self.page.prefetch_line(self.start(index));
        }
        self.locate(file, sought, guess)
    }

    /// In a branch: the index of the child that `sought` belongs under, and goes on to.
    #[inline(always)]
    pub fn route(&self, file: &PageFile, sought: &mut Sought) -> Result<usize> {
        self.fetch(LINE..FETCHED_OFFSETS);
        let (index, equal) = self.locate(file, sought, sought.guess())?;
        let index = (index + usize::from(equal)).saturating_sub(1);
        if index > 0 {
            sought.low = Some(self.head(index));
        }
        if index + 1 < self.len() {
            sought.high = Some(self.head(index + 1));
        }
        Ok(index)
    }

    #[inline(always)]
    fn locate(
        &self,
        file: &PageFile,
        sought: &Sought,
        guess: Option<Place>,
    ) -> Result<(usize, bool)> {
        let (mut low, mut high) = (0, self.len());
        let mut strides = STRIDES[..if guess.is_some() { STRIDES.len() } else { 0 }].iter();
        let mut probe = guess.map_or(high / 2, |place| place.of(high));
        while low < high {
            let order = match self.head(probe).cmp(&sought.head) {
                Ordering::Equal => {
                    let key = self.key(probe);
                    key.compare(file, sought.key)?.then(key.piece.index.cmp(&sought.piece))
                }
                order => order,
            };
            let beyond = match order {
                Ordering::Equal => return Ok((probe, true)),
                Ordering::Less => {
                    low = probe + 1;
                    strides.next().map(|stride| probe + stride)
                }
                Ordering::Greater => {
                    high = probe;
                    strides.next().and_then(|&stride| probe.checked_sub(stride))
                }
            };
            probe = beyond.filter(|next| (low..high).contains(next)).unwrap_or((low + high) / 2);
        }
        Ok((low, false))
    }

    #[inline(always)]
    fn fetch(&self, bytes: Range<usize>) {
        bytes.step_by(LINE).for_each(|start| self.page.prefetch_line(start));
    }

    #[inline(always)]
    fn head(&self, index: usize) -> u128 {
        let start = self.start(index);
        if start + CELL_HEADER_SIZE + HEAD > self.size.bytes() {
            return head_of(self.key(index).field);
        }
        let len = field::<CellHeader>(&self.page, start).key_len();
        u128::from_be_bytes(field(&self.page, start + CELL_HEADER_SIZE)) & FILLED[len.min(HEAD)]
    }
}
