//! A node's bytes: a header, the order of its entries, and the entries.

use super::head::Head;
use crate::{Error, Record, Result};
use nvstore_nvm_alloc::{Pool, Ptr, parse, parse_mut};
use std::cmp::Ordering;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

pub const MAX_PREFIX: usize = 40;

/// About the square root of the entries in a node.
const STRIDE: usize = 8;

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Header {
    /// Zero in a leaf.
    pub level: u8,
    pub count: u8,
    pub prefix_len: u8,
    reserved: u8,
    /// The child for keys below the first separator.
    pub first_child: Ptr,
    pub prefix: [u8; MAX_PREFIX],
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

const INNER_ENTRY: usize = size_of::<Entry>();
const LEAF_ENTRY: usize = std::mem::offset_of!(Entry, child);

const _: () = assert!(size_of::<Header>() == 52 && INNER_ENTRY == 24 && LEAF_ENTRY == 16);

/// The bytes in an entry, and how many fit in `room` with their order bytes.
#[inline]
fn shape(level: u8, room: usize) -> (usize, usize) {
    match level {
        0 => (LEAF_ENTRY, room / (LEAF_ENTRY + 1)),
        _ => (INNER_ENTRY, room / (INNER_ENTRY + 1)),
    }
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
    pub header: &'a Header,
    pub prefix: &'a [u8],
    pub capacity: usize,
    pub payload_len: usize,
    order: &'a [u8],
    entries: &'a [u8],
    width: usize,
}

impl<'a> Node<'a> {
    #[inline(always)]
    pub fn read(pool: &'a Pool, ptr: Ptr, trust: Trust) -> Result<Self> {
        let payload = match trust {
            Trust::Verified => pool.read(ptr)?,
            Trust::Unverified => pool.read_unverified(ptr)?,
            Trust::Deferred => pool.read_fetched(ptr, false)?,
        };
        let (header, rest) = parse::<Header>(payload)?;
        let (width, capacity) = shape(header.level, rest.len());
        let (order, entries) = rest.split_at(capacity);
        match (order.get(..header.count.into()), header.prefix.get(..header.prefix_len.into())) {
            (Some(order), Some(prefix)) => {
                let payload_len = payload.len();
                Ok(Self { header, prefix, capacity, payload_len, order, entries, width })
            }
            _ => Err(Error::corrupt("a tree node is malformed")),
        }
    }

    #[inline(always)]
    pub fn read_child(&self, pool: &'a Pool, index: usize, trust: Trust) -> Result<Self> {
        Self::read_below(pool, self.child(index), self.header.level, trust)
    }

    /// Levels must fall by one, so that no damage can make a cycle.
    #[inline(always)]
    pub fn read_below(pool: &'a Pool, ptr: Ptr, parent_level: u8, trust: Trust) -> Result<Self> {
        let node = Self::read(pool, ptr, trust)?;
        if node.header.level.checked_add(1) != Some(parent_level) {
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
        self.header.level == 0
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.order.len()
    }

    #[inline]
    pub fn entry(&self, position: usize) -> Entry {
        let slot = self.order[position];
        let child = if self.is_leaf() { Ptr::NULL } else { self.field(slot, LEAF_ENTRY) };
        Entry { head: self.field(slot, 0), record: self.field(slot, size_of::<Head>()), child }
    }

    /// The record or separator of an entry.
    #[inline]
    pub fn record(&self, position: usize) -> Ptr {
        self.field(self.order[position], size_of::<Head>())
    }

    /// One of the `count() + 1` children.
    #[inline]
    pub fn child(&self, index: usize) -> Ptr {
        index.checked_sub(1).map_or(self.header.first_child, |position| {
            self.field(self.order[position], LEAF_ENTRY)
        })
    }

    #[inline]
    fn field<T: FromBytes>(&self, slot: u8, offset: usize) -> T {
        let bytes = self.entries.get(usize::from(slot) * self.width + offset..).unwrap_or_default();
        T::read_from_prefix(bytes).map_or_else(|_| T::new_zeroed(), |(field, _)| field)
    }

    /// Unverified, a leaf's only entry with the key's head counts as a match: the caller is about
    /// to read that record anyway.
    #[inline(always)]
    pub fn search(&self, pool: &Pool, key: &[u8], trust: Trust) -> Result<Found> {
        let Some(suffix) = key.strip_prefix(self.prefix) else {
            let position = if key < self.prefix { 0 } else { self.count() };
            return Ok(Found { position, is_match: false, read_records: false });
        };
        let head = Head::of(suffix);
        let position = match self.is_leaf() {
            true => self.rank::<LEAF_ENTRY>(head),
            false => self.rank::<INNER_ENTRY>(head),
        };
        let is_tied = |&slot: &u8| self.field::<Head>(slot, 0) == head;
        let is_match = self.order.get(position).is_some_and(is_tied);
        if !is_match || head.is_whole() {
            return Ok(Found { position, is_match, read_records: false });
        }
        let ties = 1 + self.order[position + 1..].iter().take_while(|slot| is_tied(slot)).count();
        if ties == 1 && self.is_leaf() && trust == Trust::Unverified {
            return Ok(Found { position, is_match, read_records: false });
        }
        let (position, is_match) = self.break_tie(pool, key, position..position + ties, trust)?;
        Ok(Found { position, is_match, read_records: true })
    }

    /// How many entries have a head below `head`: first in whole strides, then within one. The
    /// probes of each round wait for no other, and no branch depends on the key or the count.
    #[inline(always)]
    fn rank<const WIDTH: usize>(&self, head: Head) -> usize {
        let Some(last) = self.count().checked_sub(1) else { return 0 };
        let entries = self.entries.as_chunks::<WIDTH>().0;
        let is_below = |position: usize| {
            let entry = entries.get(usize::from(self.order[position.min(last)]));
            let own = entry.and_then(|entry| Head::read_from_prefix(entry).ok());
            usize::from(own.is_some_and(|(own, _)| own < head))
        };
        let strides = (1..self.capacity / STRIDE + 1).map(|stride| is_below(stride * STRIDE - 1));
        let start = STRIDE * strides.sum::<usize>();
        let within: usize = (0..STRIDE - 1).map(|step| is_below(start + step)).sum();
        (start + within).min(self.count())
    }

    fn break_tie(
        &self,
        pool: &Pool,
        key: &[u8],
        mut ties: std::ops::Range<usize>,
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

/// A verified node being changed. The slots in use are always the first `count`.
pub struct NodeMut<'a> {
    pub header: &'a mut Header,
    order: &'a mut [u8],
    entries: &'a mut [u8],
    width: usize,
}

impl<'a> NodeMut<'a> {
    #[inline]
    pub fn new(payload: &'a mut [u8]) -> Result<Self> {
        let (header, rest) = parse_mut::<Header>(payload)?;
        let (width, capacity) = shape(header.level, rest.len());
        let (order, entries) = rest.split_at_mut(capacity);
        // No early exit, so that this compiles to a few vector instructions.
        let has_stray =
            |slots: &[u8]| slots.iter().fold(false, |any, &slot| any | (slot >= header.count));
        if order.get(..header.count.into()).is_none_or(has_stray) {
            return Err(Error::corrupt("a tree node is malformed"));
        }
        Ok(Self { header, order, entries, width })
    }

    /// Makes `payload` a node with no entries.
    pub fn empty(payload: &'a mut [u8], level: u8, prefix: &[u8]) -> Result<Self> {
        let (header, _) = parse_mut::<Header>(payload)?;
        header.zero();
        (header.level, header.prefix_len) = (level, prefix.len() as u8);
        header.prefix[..prefix.len()].copy_from_slice(prefix);
        Self::new(payload)
    }

    #[inline]
    pub fn insert(&mut self, position: usize, entry: Entry) {
        let slot = self.header.count;
        if position < slot.into() {
            self.order.copy_within(position..slot.into(), position + 1);
        }
        self.order[position] = slot;
        self.header.count += 1;
        self.set(position, entry);
    }

    #[inline]
    pub fn set(&mut self, position: usize, entry: Entry) {
        let start = usize::from(self.order[position]) * self.width;
        self.entries[start..][..LEAF_ENTRY].copy_from_slice(&entry.as_bytes()[..LEAF_ENTRY]);
        if self.width == INNER_ENTRY {
            self.set_child(position + 1, entry.child);
        }
    }

    #[inline]
    pub fn set_child(&mut self, index: usize, child: Ptr) {
        match index.checked_sub(1) {
            None => self.header.first_child = child,
            Some(position) => {
                let start = usize::from(self.order[position]) * self.width + LEAF_ENTRY;
                self.entries[start..][..size_of::<Ptr>()].copy_from_slice(child.as_bytes());
            }
        }
    }

    pub fn remove(&mut self, position: usize) {
        let hole = self.order[position];
        self.order.copy_within(position + 1..self.header.count.into(), position);
        self.header.count -= 1;
        let last = self.header.count;
        if let Some(moved) = self.order[..last.into()].iter_mut().find(|slot| **slot == last) {
            *moved = hole;
            let from = usize::from(last) * self.width;
            self.entries.copy_within(from..from + self.width, usize::from(hole) * self.width);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_whose_order_names_an_unused_slot_is_not_changed() {
        let mut payload = [0; 244];
        NodeMut::empty(&mut payload, 0, b"").unwrap().insert(0, Entry::new_zeroed());
        assert!(NodeMut::new(&mut payload).is_ok());
        payload[size_of::<Header>()] = 1;
        assert!(matches!(NodeMut::new(&mut payload), Err(Error::Corrupt(_))));
    }
}
