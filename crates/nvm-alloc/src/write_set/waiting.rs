//! The new records of the open transaction, which may leave the write set before the sync.

use super::{Change, Staged, WriteSet, runs};

/// The end of the write set, from which no record has left yet.
#[derive(Clone, Copy, Default)]
pub struct Waiting {
    pub first: usize,
    pub record_bytes: usize,
}

impl WriteSet {
    #[inline]
    pub fn waiting_bytes(&self) -> usize {
        self.waiting.record_bytes
    }

    /// Gives `seal` the offset and bytes of each waiting record.
    pub fn seal_waiting(&mut self, mut seal: impl FnMut(u64, &mut [u8])) {
        for staged in self.staged[self.waiting.first..].iter().filter(|staged| is_record(staged)) {
            seal(staged.offset, &mut self.bytes[staged.block()]);
        }
    }

    /// The offset and bytes of each run of waiting records that follow each other.
    pub fn waiting_runs(&self) -> impl Iterator<Item = (u64, &[u8])> {
        runs(&self.staged[self.waiting.first..], &self.bytes, |change| change == Change::NewRecord)
    }

    /// Forgets the waiting records, which the region now has, and closes the gaps.
    pub fn dismiss_waiting(&mut self) {
        let Some(mut end) = self.staged.get(self.waiting.first).map(|staged| staged.start) else {
            return;
        };
        let mut kept = Vec::new();
        while self.staged.len() > self.waiting.first {
            kept.extend(self.pop().filter(|staged| !is_record(staged)));
        }
        for staged in kept.into_iter().rev() {
            self.bytes.copy_within(staged.with_padding(), end);
            self.push(Staged { start: end, ..staged });
            end += staged.padded as usize;
        }
        self.bytes.truncate(end);
        self.wait_from_here();
    }

    #[inline]
    pub(super) fn wait_from_here(&mut self) {
        self.waiting = Waiting { first: self.staged.len(), record_bytes: 0 };
    }
}

fn is_record(staged: &Staged) -> bool {
    staged.change == Change::NewRecord
}
