//! A node taken apart, for the rare changes that rewrite it whole.

use super::head::{Head, shared_len};
use super::node::{Entry, Node};
use super::packed::Packed;
use super::slots::{MAX_PREFIX, NodeMut};
use crate::{Record, Result};
use nvstore_nvm_alloc::{Pool, Ptr};

/// Heads that all share this many bytes are close to tying, and are cut again from their keys.
const WORN_HEAD: usize = 3;

pub struct Draft {
    pub level: u8,
    pub first_child: Ptr,
    pub entries: Vec<Entry>,
    prefix: Vec<u8>,
}

impl Draft {
    pub fn empty(level: u8, first_child: Ptr) -> Self {
        Self { level, first_child, entries: Vec::new(), prefix: Vec::new() }
    }

    pub fn of(pool: &Pool, node: &Node) -> Result<Self> {
        let mut entries = Vec::with_capacity(node.capacity + 1);
        entries.extend((0..node.count()).map(|position| node.entry(position)));
        let (level, first_child) = (node.level, node.child(0));
        let mut draft = Self { level, first_child, entries, prefix: node.prefix.to_vec() };
        if node.blur() > 0 {
            draft.cut_heads(pool)?;
        }
        Ok(draft)
    }

    pub fn store(&self, payload: &mut [u8]) -> Result<()> {
        let mut node = NodeMut::empty(payload, self.level, &self.prefix)?;
        node.header.first_child = self.first_child;
        self.entries.iter().enumerate().for_each(|(position, &entry)| node.insert(position, entry));
        Ok(())
    }

    /// Stores a leaf packed, for a tree whose other nodes have payloads of `unpacked_len` bytes.
    pub fn pack(&self, pool: &mut Pool, unpacked_len: usize) -> Result<Ptr> {
        Packed::store(pool, &self.prefix, &self.entries, unpacked_len)
    }

    pub fn insert(&mut self, position: usize, key: &[u8], record: Ptr, child: Ptr) {
        self.share_prefix_with(key);
        let head = Head::of(&key[self.prefix.len()..]);
        self.entries.insert(position, Entry { head, record, child });
    }

    /// Takes the entries from `position` on.
    pub fn split_off(&mut self, position: usize) -> Self {
        let entries = self.entries.split_off(position);
        Self { level: self.level, first_child: Ptr::NULL, entries, prefix: self.prefix.clone() }
    }

    pub fn append(&mut self, mut right: Self) {
        if !right.entries.is_empty() {
            self.share_prefix_with(&right.prefix);
            right.share_prefix_with(&self.prefix);
            self.entries.append(&mut right.entries);
        }
    }

    /// Lengthens the prefix if the heads have little left to tell their keys apart.
    pub fn sharpen(&mut self, pool: &Pool) -> Result<()> {
        let [first, .., last] = self.entries[..] else { return Ok(()) };
        let is_worn = first.head.shared_bytes(last.head) >= WORN_HEAD
            && self.prefix.len() < MAX_PREFIX
            && !self.entries.iter().all(|entry| entry.head.is_whole());
        if !is_worn {
            return Ok(());
        }
        let key = |entry: &Entry| Record::read(pool, entry.record).map(|record| record.key);
        let first = key(&first)?;
        self.prefix = first[..shared_len(first, key(&last)?).min(MAX_PREFIX)].to_vec();
        self.cut_heads(pool)
    }

    /// Takes each head anew from its key.
    fn cut_heads(&mut self, pool: &Pool) -> Result<()> {
        for entry in &mut self.entries {
            let key = Record::read(pool, entry.record)?.key;
            entry.head = Head::of(key.get(self.prefix.len()..).unwrap_or_default());
        }
        Ok(())
    }

    /// Shortens the prefix until `key` starts with it. The heads gain what it loses.
    fn share_prefix_with(&mut self, key: &[u8]) {
        if self.entries.is_empty() {
            self.prefix = key[..key.len().min(MAX_PREFIX)].to_vec();
        }
        let shared = shared_len(&self.prefix, key);
        if shared < self.prefix.len() {
            for entry in &mut self.entries {
                entry.head = entry.head.after_dropping(&self.prefix[shared..]);
            }
            self.prefix.truncate(shared);
        }
    }
}
