//! An ordinary node's bytes: a header, the order of its entries, and a slot for each.

use super::head::Head;
use super::node::{Entry, Kind};
use crate::{Error, Result};
use nvstore_nvm_alloc::{Parts, Ptr, parse, parse_mut};
use std::ops::Range;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

pub const MAX_PREFIX: usize = 40;

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Header {
    kind: Kind,
    /// The child for keys below the first separator.
    pub first_child: Ptr,
    pub prefix: [u8; MAX_PREFIX],
}

pub const INNER_ENTRY: usize = size_of::<Entry>();
pub const LEAF_ENTRY: usize = std::mem::offset_of!(Entry, child);

const _: () = assert!(size_of::<Header>() == 52 && INNER_ENTRY == 24 && LEAF_ENTRY == 16);

#[inline]
fn width(level: u8) -> usize {
    if level == 0 { LEAF_ENTRY } else { INNER_ENTRY }
}

/// How many entries fit in a payload, with their order bytes.
#[inline]
pub fn capacity(level: u8, payload_len: usize) -> usize {
    let room = payload_len.saturating_sub(size_of::<Header>());
    if level == 0 { room / (LEAF_ENTRY + 1) } else { room / (INNER_ENTRY + 1) }
}

fn malformed() -> Error {
    Error::corrupt("a tree node is malformed")
}

#[derive(Clone, Copy)]
pub struct Slots<'a> {
    pub prefix: &'a [u8],
    header: &'a Header,
    order: &'a [u8],
    entries: &'a [u8],
}

impl<'a> Slots<'a> {
    #[inline(always)]
    pub fn parse(payload: &'a [u8]) -> Result<Self> {
        let (header, rest) = parse::<Header>(payload)?;
        let Kind { level, count, prefix_len, .. } = header.kind;
        let (order, entries) = rest.split_at(capacity(level, payload.len()));
        match (order.get(..count.into()), header.prefix.get(..prefix_len.into())) {
            (Some(order), Some(prefix)) => Ok(Self { prefix, header, order, entries }),
            _ => Err(malformed()),
        }
    }

    /// The head at each position, in a node whose entries have this width.
    #[inline(always)]
    pub fn heads<const WIDTH: usize>(self) -> impl Fn(usize) -> Head {
        let entries = self.entries.as_chunks::<WIDTH>().0;
        move |position| {
            let entry = entries.get(usize::from(self.order[position]));
            let head = entry.and_then(|entry| Head::read_from_prefix(entry).ok());
            head.map_or(Head::from_bits(u64::MAX), |(head, _)| head)
        }
    }

    /// A leaf's entries at `positions`.
    #[inline]
    pub fn leaf_entries(self, positions: Range<usize>) -> impl Iterator<Item = Entry> {
        let slots = self.entries.as_chunks::<LEAF_ENTRY>().0;
        self.order[positions].iter().map(move |&slot| {
            let mut entry = Entry::new_zeroed();
            let bytes = slots.get(usize::from(slot)).unwrap_or(&[0; LEAF_ENTRY]);
            entry.as_mut_bytes()[..LEAF_ENTRY].copy_from_slice(bytes);
            entry
        })
    }

    #[inline]
    pub fn head(self, position: usize) -> Head {
        self.field(position, 0)
    }

    #[inline]
    pub fn record(self, position: usize) -> Ptr {
        self.field(position, size_of::<Head>())
    }

    #[inline]
    pub fn child(self, index: usize) -> Ptr {
        index.checked_sub(1).map_or(self.header.first_child, |at| self.field(at, LEAF_ENTRY))
    }

    #[inline]
    fn field<T: FromBytes>(self, position: usize, offset: usize) -> T {
        let start = usize::from(self.order[position]) * width(self.header.kind.level) + offset;
        let bytes = self.entries.get(start..).unwrap_or_default();
        T::read_from_prefix(bytes).map_or_else(|_| T::new_zeroed(), |(field, _)| field)
    }
}

/// A verified node being changed. The slots in use are always the first `count`.
pub struct NodeMut<'a> {
    header: &'a mut Header,
    order: &'a mut [u8],
    entries: &'a mut [u8],
    width: usize,
    /// What has been written in `order` and in `entries`.
    written: [Range<usize>; 2],
    /// Whether it has come across an order byte that names no slot in use.
    is_malformed: bool,
}

impl<'a> NodeMut<'a> {
    /// Lends `change` the node in `payload`, and says what it has written.
    #[inline(always)]
    pub fn change(payload: &'a mut [u8], change: impl FnOnce(&mut Self)) -> Result<Parts> {
        let payload_len = payload.len();
        let (header, rest) = parse_mut::<Header>(payload)?;
        let (kind, capacity) = (header.kind, capacity(header.kind.level, payload_len));
        if kind.is_packed() || usize::from(kind.count) > capacity {
            return Err(malformed());
        }
        let ((order, entries), width) = (rest.split_at_mut(capacity), width(kind.level));
        let written = [0..0, 0..0];
        let mut node = Self { header, order, entries, width, written, is_malformed: false };
        change(&mut node);
        let [order, entries] = node.written;
        let from = |start: usize, range: Range<usize>| start + range.start..start + range.end;
        let ranges =
            [from(size_of::<Header>(), order), from(size_of::<Header>() + capacity, entries)];
        let parts = Parts::new(std::mem::offset_of!(Header, prefix), ranges);
        if node.is_malformed { Err(malformed()) } else { Ok(parts) }
    }

    /// Makes `payload` a node with no entries.
    pub fn clear(payload: &mut [u8], level: u8, prefix: &[u8], blur: u8) -> Result<()> {
        let (header, _) = parse_mut::<Header>(payload)?;
        header.zero();
        header.kind = Kind::new(level, prefix, blur);
        header.prefix[..prefix.len()].copy_from_slice(prefix);
        Ok(())
    }

    pub fn count(&self) -> usize {
        self.header.kind.count.into()
    }

    #[inline(always)]
    pub fn insert(&mut self, position: usize, entry: Entry) {
        let slot = usize::from(self.header.kind.count);
        if position < slot {
            self.order.copy_within(position..slot, position + 1);
        }
        self.order[position] = slot as u8;
        widen(&mut self.written[0], position..slot + 1);
        self.header.kind.count += 1;
        self.write(slot * self.width, &entry.as_bytes()[..LEAF_ENTRY]);
        if self.width == INNER_ENTRY {
            self.write(slot * self.width + LEAF_ENTRY, entry.child.as_bytes());
        }
    }

    #[inline]
    pub fn set_record(&mut self, position: usize, record: Ptr) {
        let start = self.slot(position) * self.width;
        self.write(start + size_of::<Head>(), record.as_bytes());
    }

    #[inline]
    pub fn set_child(&mut self, index: usize, child: Ptr) {
        match index.checked_sub(1).map(|position| self.slot(position)) {
            None => self.header.first_child = child,
            Some(slot) => self.write(slot * self.width + LEAF_ENTRY, child.as_bytes()),
        }
    }

    pub fn remove(&mut self, position: usize) {
        let (hole, last) = (self.slot(position), usize::from(self.header.kind.count) - 1);
        self.order.copy_within(position + 1..=last, position);
        widen(&mut self.written[0], position..last);
        self.header.kind.count -= 1;
        if let Some(moved) = self.order[..last].iter().position(|&slot| usize::from(slot) == last) {
            self.order[moved] = hole as u8;
            widen(&mut self.written[0], moved..moved + 1);
            let [from, to] = [last, hole].map(|slot| slot * self.width);
            self.entries.copy_within(from..from + self.width, to);
            widen(&mut self.written[1], to..to + self.width);
        }
    }

    /// The slot of an entry.
    #[inline]
    fn slot(&mut self, position: usize) -> usize {
        let slot = Some(self.order[position]).filter(|&slot| slot < self.header.kind.count);
        self.is_malformed |= slot.is_none();
        slot.unwrap_or(0).into()
    }

    #[inline(always)]
    fn write(&mut self, start: usize, bytes: &[u8]) {
        self.entries[start..][..bytes.len()].copy_from_slice(bytes);
        widen(&mut self.written[1], start..start + bytes.len());
    }
}

#[inline(always)]
fn widen(range: &mut Range<usize>, more: Range<usize>) {
    *range = match range.start == range.end {
        true => more,
        false => range.start.min(more.start)..range.end.max(more.end),
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_whose_order_names_an_unused_slot_is_refused() {
        let mut payload = [0; 244];
        NodeMut::clear(&mut payload, 0, b"", 0).unwrap();
        NodeMut::change(&mut payload, |node| node.insert(0, Entry::new_zeroed())).unwrap();
        let repoint = |node: &mut NodeMut| node.set_record(0, Ptr::NULL);
        assert!(NodeMut::change(&mut payload, repoint).is_ok());
        payload[size_of::<Header>()] = 1;
        assert!(matches!(NodeMut::change(&mut payload, repoint), Err(Error::Corrupt(_))));
    }
}
