//! The in-place phase of the four write-ahead logs: the durable part of the Tx State Table.
//!
//! A durable block stays in the cache, where later transactions may replace it. But a transaction
//! keeps its id and its groups until all its blocks are home or replaced. So those that are older
//! than half of the table are sent home, and the head moves only when ids or groups run out.

use crate::caches::Caches;
use crate::format::{Line, Place, TxId};
use crate::{MAX_DEGREE, Protocol};
use std::collections::VecDeque;

pub struct Retirement {
    /// The head that memory has.
    head: Place,
    /// Everything before this has been sent home.
    sent: Place,
    /// Where each later window ends.
    ends: VecDeque<Place>,
    blocks: VecDeque<(Line, TxId)>,
}

impl Retirement {
    pub fn new(head: Place) -> Self {
        Self { head, sent: head, ends: VecDeque::new(), blocks: VecDeque::new() }
    }

    /// Notes a block that the ending window leaves dirty.
    pub fn owe(&mut self, line: Line, id: TxId) {
        self.blocks.push_back((line, id));
    }

    /// Takes over the window that has just ended, and finds ids and half of the log for the next.
    pub fn end_window(&mut self, caches: &mut Caches) {
        let end = caches.log.place();
        self.ends.push_back(end);
        let exceeds = |from: Place, ids: usize, groups: u64| {
            end.window().since(from.window()) > ids || end.group() - from.group() > groups
        };
        let (spare_ids, groups) =
            (MAX_DEGREE - caches.nvm.image.hardware.window(), caches.log.ring.groups);
        while exceeds(self.sent, spare_ids.min(MAX_DEGREE / 2), groups / 4) {
            self.send_oldest(caches);
        }
        if exceeds(self.head, spare_ids, groups / 2) {
            self.head = self.sent;
            caches.nvm.truncate(self.head);
        }
    }

    fn send_oldest(&mut self, caches: &mut Caches) {
        let end = self.ends.pop_front().expect("a window holds those ids");
        let first = self.sent.window();
        let is_own = |(_, id): &mut (Line, TxId)| id.since(first) < end.window().since(first);
        let is_software = caches.nvm.image.hardware.protocol == Protocol::SWal;
        while let Some((line, id)) = self.blocks.pop_front_if(is_own) {
            match caches.versions.newest(line).filter(|&slot| caches.versions[slot].id == id) {
                Some(_) if is_software => caches.flush(line),
                Some(slot) => caches.clean(slot),
                // It has been evicted, or a later transaction has logged it again.
                None => {}
            }
        }
        self.sent = end;
    }
}
