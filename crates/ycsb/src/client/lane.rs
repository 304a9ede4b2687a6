//! One thread's operations, and the inserts that all threads share.

use super::{Client, too_many_records};
use crate::distribution::RecordPicker;
use crate::draws::Draws;
use crate::{Op, RecordId, Result, Share, Version};
use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

/// Hands out record numbers, and knows up to which one all have been inserted.
pub struct Inserts {
    next: AtomicU64,
    acknowledged: AtomicU64,
    /// Those that were done while an earlier one was not.
    early: Mutex<BTreeSet<u64>>,
}

impl Inserts {
    pub fn starting_at(first: u64) -> Self {
        Self { next: first.into(), acknowledged: first.into(), early: Mutex::default() }
    }

    /// The first number that may not be in the store yet.
    pub fn acknowledged(&self) -> u64 {
        self.acknowledged.load(Ordering::Acquire)
    }

    fn acknowledge(&self, number: u64) {
        let mut early = nvstore_emulator::lock(&self.early);
        let mut end = self.acknowledged();
        early.insert(number);
        while early.remove(&end) {
            end += 1;
        }
        self.acknowledged.store(end, Ordering::Release);
    }
}

pub struct Lane<'a> {
    draws: Draws,
    inserts: &'a Inserts,
    /// The number of the record at position zero.
    first: u64,
    version: Version,
}

impl<'a> Lane<'a> {
    pub fn new(client: &Client, share: Share, picker: RecordPicker, inserts: &'a Inserts) -> Self {
        let draws = Draws::new(&client.workload, picker.in_turns(share), client.seed, share.index);
        let version = Version::scattered(client.earlier_runs << 16 | u64::from(share.index));
        Self { draws, inserts, first: client.needs().start, version }
    }

    #[inline]
    pub fn next(&mut self) -> Result<Op> {
        let id = |number| u32::try_from(number).map(RecordId).map_err(|_| too_many_records());
        let Some(request) = self.draws.next(self.inserts.acknowledged() - self.first) else {
            return id(self.inserts.next.fetch_add(1, Ordering::Relaxed)).map(Op::Insert);
        };
        self.version = self.version.next();
        Ok(request.on(id(self.first + request.position)?, self.version))
    }

    /// Lets requests choose the record that `op` inserted, if it did.
    #[inline]
    pub fn acknowledge(&self, op: Op) {
        if let Op::Insert(RecordId(number)) = op {
            self.inserts.acknowledge(number.into());
        }
    }
}
