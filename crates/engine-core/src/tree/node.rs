//! Reads and searches a node of either form.

use super::head::Head;
use super::packed::Packed;
use super::slots::{INNER_ENTRY, LEAF_ENTRY, Slots, capacity};
use crate::{Error, Record, Result};
use nvstore_nvm_alloc::{Pool, Ptr, parse};
use std::cmp::Ordering;
use std::ops::Range;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// Set in the form of a packed leaf.
const PACKED: u8 = 0x80;

/// The start of every node.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Kind {
    /// Zero in a leaf.
    pub level: u8,
    pub count: u8,
    pub prefix_len: u8,
    /// The blur, and whether it is packed.
    form: u8,
}

impl Kind {
    pub fn new(level: u8, prefix: &[u8], blur: u8) -> Self {
        Self { level, count: 0, prefix_len: prefix.len() as u8, form: blur }
    }

    pub fn packed(self, count: usize) -> Self {
        Self { count: count as u8, form: self.form | PACKED, ..self }
    }

    #[inline]
    pub fn is_packed(self) -> bool {
        self.form & PACKED != 0
    }
}

/// A leaf stores only the first two fields.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Entry {
    pub head: Head,
    /// A record, or in an inner node a separator.
    pub record: Ptr,
    /// The child for keys from the separator on.
    pub child: Ptr,
}

/// Whether blocks are checked as they are read. Unverified ones may give a wrong answer or an
/// error, but never a panic or a loop.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Trust {
    Verified,
    Unverified,
    /// The writer verifies the node itself, so it is not fetched ahead either.
    Deferred,
}

/// Where a key belongs in a node.
#[derive(Debug, Clone, Copy)]
pub struct Found {
    /// The first entry that is not below the key.
    pub position: usize,
    pub is_match: bool,
    /// Whether it took more than the node to find that.
    pub read_records: bool,
}

impl Found {
    /// The child that holds the key.
    #[inline]
    pub fn child(self) -> usize {
        self.position + usize::from(self.is_match)
    }
}

#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub level: u8,
    pub prefix: &'a [u8],
    /// How many low bits its heads have lost: none, or 8 and more in a leaf that has been packed.
    pub blur: u8,
    /// These two are those of the tree's ordinary nodes, even in a packed leaf.
    pub capacity: usize,
    pub payload_len: usize,
    count: usize,
    entries: Entries<'a>,
}

#[derive(Clone, Copy)]
enum Entries<'a> {
    Slots(Slots<'a>),
    Packed(Packed<'a>),
}

impl<'a> Node<'a> {
    #[inline(always)]
    pub fn read(pool: &'a Pool, ptr: Ptr, trust: Trust) -> Result<Self> {
        let payload = match trust {
            Trust::Verified => pool.read(ptr)?,
            Trust::Unverified => pool.read_unverified(ptr)?,
            Trust::Deferred => pool.read_fetched(ptr, false)?,
        };
        let (&kind @ Kind { level, count, form, .. }, _) = parse::<Kind>(payload)?;
        let (prefix, payload_len, entries) = if kind.is_packed() {
            let leaf = Packed::parse(payload)?;
            (leaf.prefix(), leaf.unpacked_len(), Entries::Packed(leaf))
        } else {
            let slots = Slots::parse(payload)?;
            (slots.prefix, payload.len(), Entries::Slots(slots))
        };
        let (capacity, blur) = (capacity(level, payload_len), form & !PACKED);
        Ok(Self { level, prefix, blur, capacity, payload_len, count: count.into(), entries })
    }

    #[inline(always)]
    pub fn read_child(&self, pool: &'a Pool, index: usize, trust: Trust) -> Result<Self> {
        Self::read_below(pool, self.child(index), self.level, trust)
    }

    /// Levels must fall by one, so that no damage can make a cycle.
    #[inline(always)]
    pub fn read_below(pool: &'a Pool, ptr: Ptr, parent_level: u8, trust: Trust) -> Result<Self> {
        let node = Self::read(pool, ptr, trust)?;
        if node.level.checked_add(1) != Some(parent_level) {
            return Err(Error::corrupt("a tree node is at the wrong level"));
        }
        Ok(node)
    }

    /// A root, or the child of a node at `parent_level`.
    #[inline(always)]
    pub fn read_under(
        pool: &'a Pool,
        ptr: Ptr,
        parent_level: Option<u8>,
        trust: Trust,
    ) -> Result<Self> {
        match parent_level {
            Some(level) => Self::read_below(pool, ptr, level, trust),
            None => Self::read(pool, ptr, trust),
        }
    }

    #[inline]
    pub fn is_leaf(&self) -> bool {
        self.level == 0
    }

    #[inline]
    pub fn is_packed(&self) -> bool {
        matches!(self.entries, Entries::Packed(_))
    }

    /// The head that a key would have here, if it starts with the prefix.
    #[inline(always)]
    pub fn head_of(&self, key: &[u8]) -> Option<Head> {
        Head::after_prefix(key, self.prefix, self.blur)
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.count
    }

    #[inline]
    pub fn entry(&self, position: usize) -> Entry {
        let child = if self.is_leaf() { Ptr::NULL } else { self.child(position + 1) };
        Entry { head: self.head(position), record: self.record(position), child }
    }

    /// Adds all entries to `entries`.
    pub fn list_entries(&self, entries: &mut Vec<Entry>) {
        match self.entries {
            Entries::Slots(slots) if self.is_leaf() => {
                entries.extend(slots.leaf_entries(0..self.count))
            }
            Entries::Packed(leaf) => {
                let (head, record) = (leaf.heads(), leaf.records());
                let entry = |at| Entry { head: head(at), record: record(at), child: Ptr::NULL };
                entries.extend((0..self.count).map(entry));
            }
            _ => entries.extend((0..self.count).map(|position| self.entry(position))),
        }
    }

    #[inline]
    pub fn head(&self, position: usize) -> Head {
        match self.entries {
            Entries::Slots(slots) => slots.head(position),
            Entries::Packed(leaf) => leaf.heads()(position),
        }
    }

    /// The record or separator of an entry.
    #[inline]
    pub fn record(&self, position: usize) -> Ptr {
        match self.entries {
            Entries::Slots(slots) => slots.record(position),
            Entries::Packed(leaf) => leaf.records()(position),
        }
    }

    /// Adds a leaf's records at `positions` to `records`.
    #[inline]
    pub fn list_records(&self, positions: Range<usize>, records: &mut Vec<Ptr>) {
        match self.entries {
            Entries::Slots(slots) => {
                records.extend(slots.leaf_entries(positions).map(|entry| entry.record))
            }
            Entries::Packed(leaf) => records.extend(positions.map(leaf.records())),
        }
    }

    /// One of the `count() + 1` children. A leaf's first is null.
    #[inline]
    pub fn child(&self, index: usize) -> Ptr {
        match self.entries {
            Entries::Slots(slots) => slots.child(index),
            Entries::Packed(_) => Ptr::NULL,
        }
    }

    /// Unverified, a leaf's only entry with the key's head counts as a match: the caller is about
    /// to read that record anyway.
    #[inline(always)]
    pub fn search(&self, pool: &Pool, key: &[u8], trust: Trust) -> Result<Found> {
        let Some(head) = self.head_of(key) else {
            let position = if key < self.prefix { 0 } else { self.count() };
            return Ok(Found { position, is_match: false, read_records: false });
        };
        let position = match self.entries {
            Entries::Packed(leaf) => self.rank(head, leaf.heads()),
            Entries::Slots(slots) if self.is_leaf() => self.rank(head, slots.heads::<LEAF_ENTRY>()),
            Entries::Slots(slots) => self.rank(head, slots.heads::<INNER_ENTRY>()),
        };
        let is_tied = |&position: &usize| self.head(position) == head;
        let is_match = position < self.count && is_tied(&position);
        if !is_match || (head.is_whole() && self.blur == 0) {
            return Ok(Found { position, is_match, read_records: false });
        }
        let ties = 1 + (position + 1..self.count).take_while(is_tied).count();
        if ties == 1 && self.is_leaf() && trust == Trust::Unverified {
            return Ok(Found { position, is_match, read_records: false });
        }
        let (position, is_match) = self.break_tie(pool, key, position..position + ties, trust)?;
        Ok(Found { position, is_match, read_records: true })
    }

    /// How many entries have a head below `head`. Each round keeps a quarter. Its three probes wait
    /// for no other, and no branch depends on the key or the count.
    #[inline(always)]
    fn rank(&self, head: Head, head_at: impl Fn(usize) -> Head) -> usize {
        let Some(last) = self.count().checked_sub(1) else { return 0 };
        let round = |start: usize, step: usize| {
            let is_below = |probe: usize| head_at((start + probe * step - 1).min(last)) < head;
            start + step * [1, 2, 3].map(is_below).map(usize::from).into_iter().sum::<usize>()
        };
        let start = if self.capacity < 64 { 0 } else { round(0, 64) };
        round(round(round(start, 16), 4), 1).min(self.count())
    }

    fn break_tie(
        &self,
        pool: &Pool,
        key: &[u8],
        mut ties: Range<usize>,
        trust: Trust,
    ) -> Result<(usize, bool)> {
        while !ties.is_empty() {
            let position = ties.start.midpoint(ties.end);
            let ptr = self.record(position);
            let record = match trust {
                Trust::Verified | Trust::Deferred => Record::read(pool, ptr)?,
                Trust::Unverified => Record::read_unverified(pool, ptr)?,
            };
            match record.key.cmp(key) {
                Ordering::Less => ties.start = position + 1,
                Ordering::Greater => ties.end = position,
                Ordering::Equal => return Ok((position, true)),
            }
        }
        Ok((ties.start, false))
    }
}
