//! A node taken apart, for the rare changes that rewrite it whole.

use super::head::{Head, shared_len};
use super::node::{Entry, Node};
use super::packed::Packed;
use super::slots::{MAX_PREFIX, NodeMut};
use crate::{Error, Record, Result};
use nvstore_nvm_alloc::{Pool, Ptr};

/// Heads that all share this many bytes are close to tying, and are cut again from their keys.
const WORN_HEAD: usize = 3;

/// A blurred head has lost its length at least.
const LEAST_BLUR: u8 = 8;

pub struct Draft {
    pub level: u8,
    pub first_child: Ptr,
    pub entries: Vec<Entry>,
    prefix: Vec<u8>,
    blur: u8,
}

impl Draft {
    pub fn empty(level: u8, first_child: Ptr) -> Self {
        Self { level, first_child, entries: Vec::new(), prefix: Vec::new(), blur: 0 }
    }

    pub fn of(node: &Node) -> Self {
        let mut entries = Vec::with_capacity(node.capacity + 1);
        node.list_entries(&mut entries);
        let (level, first_child) = (node.level, node.child(0));
        Self { level, first_child, entries, prefix: node.prefix.to_vec(), blur: node.blur }
    }

    pub fn store(&self, payload: &mut [u8]) -> Result<()> {
        NodeMut::clear(payload, self.level, &self.prefix, self.blur)?;
        let fill = |node: &mut NodeMut| {
            node.set_child(0, self.first_child);
            (0..).zip(&self.entries).for_each(|(position, &entry)| node.insert(position, entry));
        };
        NodeMut::change(payload, fill).map(drop)
    }

    /// The payload of a packed leaf, for a tree whose other nodes have one of `unpacked_len` bytes.
    pub fn packed(&self, unpacked_len: usize) -> Vec<u8> {
        Packed::encode(&self.prefix, self.blur, &self.entries, unpacked_len)
    }

    pub fn insert(&mut self, position: usize, key: &[u8], record: Ptr, child: Ptr) {
        self.share_prefix_with(key);
        let head = Head::of(&key[self.prefix.len()..]).blurred(self.blur);
        self.entries.insert(position, Entry { head, record, child });
    }

    /// Takes the entries from `position` on.
    pub fn split_off(&mut self, position: usize) -> Self {
        let entries = self.entries.split_off(position);
        Self { first_child: Ptr::NULL, entries, prefix: self.prefix.clone(), ..*self }
    }

    pub fn append(&mut self, mut right: Self) {
        if !right.entries.is_empty() {
            self.share_prefix_with(&right.prefix);
            right.share_prefix_with(&self.prefix);
            self.entries.append(&mut right.entries);
            self.blur_to(self.blur.max(right.blur));
        }
    }

    /// Cuts the heads anew from their keys, after a longer prefix, if they are blurred or have little
    /// left to tell the keys apart. A damaged record only prevents that.
    pub fn sharpen(&mut self, pool: &Pool) -> Result<()> {
        let [first, .., last] = self.entries[..] else { return Ok(()) };
        let is_worn = first.head.shared_bytes(last.head) >= WORN_HEAD
            && self.prefix.len() < MAX_PREFIX
            && !self.entries.iter().all(|entry| entry.head.is_whole());
        if !is_worn && self.blur == 0 {
            return Ok(());
        }
        let key = |entry: &Entry| Record::read(pool, entry.record).map(|record| record.key);
        let keys = match self.entries.iter().map(key).collect::<Result<Vec<_>>>() {
            Err(Error::Corrupt(_)) => return Ok(()),
            keys => keys?,
        };
        let shared = shared_len(keys[0], keys[keys.len() - 1]).min(MAX_PREFIX);
        (self.prefix, self.blur) = (keys[0][..shared].to_vec(), 0);
        for (entry, key) in self.entries.iter_mut().zip(keys) {
            entry.head = Head::of(key.get(shared..).unwrap_or_default());
        }
        Ok(())
    }

    /// Shortens the prefix until `key` starts with it. The heads gain what it loses.
    fn share_prefix_with(&mut self, key: &[u8]) {
        if self.entries.is_empty() {
            (self.prefix, self.blur) = (key[..key.len().min(MAX_PREFIX)].to_vec(), 0);
        }
        let dropped = self.prefix.split_off(shared_len(&self.prefix, key));
        if dropped.is_empty() {
            return;
        }
        let shift =
            if self.blur == 0 { Head::after_dropping } else { Head::blurred_after_dropping };
        self.entries.iter_mut().for_each(|entry| entry.head = shift(entry.head, &dropped));
        if self.blur > 0 {
            let gained = u8::try_from(8 * dropped.len()).unwrap_or(u8::MAX);
            self.blur_to(self.blur.saturating_sub(gained).max(LEAST_BLUR));
        }
    }

    fn blur_to(&mut self, blur: u8) {
        self.blur = blur;
        self.entries.iter_mut().for_each(|entry| entry.head = entry.head.blurred(blur));
    }
}
