//! An ordinary node's bytes: a header, the order of its entries, and a slot for each.

use super::head::Head;
use super::node::{Entry, Kind};
use crate::{Error, Result};
use nvstore_nvm_alloc::{Ptr, parse, parse_mut};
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
    pub header: &'a mut Header,
    order: &'a mut [u8],
    entries: &'a mut [u8],
    width: usize,
}

impl<'a> NodeMut<'a> {
    #[inline]
    pub fn new(payload: &'a mut [u8]) -> Result<Self> {
        let payload_len = payload.len();
        let (header, rest) = parse_mut::<Header>(payload)?;
        let width = width(header.kind.level);
        let (order, entries) = rest.split_at_mut(capacity(header.kind.level, payload_len));
        // No early exit, so that this compiles to a few vector instructions.
        let has_stray =
            |slots: &[u8]| slots.iter().fold(false, |any, &slot| any | (slot >= header.kind.count));
        if header.kind.is_packed() || order.get(..header.kind.count.into()).is_none_or(has_stray) {
            return Err(malformed());
        }
        Ok(Self { header, order, entries, width })
    }

    /// Makes `payload` a node with no entries.
    pub fn empty(payload: &'a mut [u8], level: u8, prefix: &[u8], blur: u8) -> Result<Self> {
        let (header, _) = parse_mut::<Header>(payload)?;
        header.zero();
        header.kind = Kind::new(level, prefix, blur);
        header.prefix[..prefix.len()].copy_from_slice(prefix);
        Self::new(payload)
    }

    #[inline]
    pub fn insert(&mut self, position: usize, entry: Entry) {
        let slot = self.header.kind.count;
        if position < slot.into() {
            self.order.copy_within(position..slot.into(), position + 1);
        }
        self.order[position] = slot;
        self.header.kind.count += 1;
        let start = usize::from(slot) * self.width;
        self.entries[start..][..LEAF_ENTRY].copy_from_slice(&entry.as_bytes()[..LEAF_ENTRY]);
        if self.width == INNER_ENTRY {
            self.set_child(position + 1, entry.child);
        }
    }

    #[inline]
    pub fn set_record(&mut self, position: usize, record: Ptr) {
        self.set_pointer(position, size_of::<Head>(), record);
    }

    #[inline]
    fn set_pointer(&mut self, position: usize, offset: usize, ptr: Ptr) {
        let start = usize::from(self.order[position]) * self.width + offset;
        self.entries[start..][..size_of::<Ptr>()].copy_from_slice(ptr.as_bytes());
    }

    #[inline]
    pub fn set_child(&mut self, index: usize, child: Ptr) {
        match index.checked_sub(1) {
            None => self.header.first_child = child,
            Some(position) => self.set_pointer(position, LEAF_ENTRY, child),
        }
    }

    pub fn remove(&mut self, position: usize) {
        let hole = self.order[position];
        self.order.copy_within(position + 1..self.header.kind.count.into(), position);
        self.header.kind.count -= 1;
        let last = self.header.kind.count;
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
        NodeMut::empty(&mut payload, 0, b"", 0).unwrap().insert(0, Entry::new_zeroed());
        assert!(NodeMut::new(&mut payload).is_ok());
        payload[size_of::<Header>()] = 1;
        assert!(matches!(NodeMut::new(&mut payload), Err(Error::Corrupt(_))));
    }
}
