//! What a write does to the active MemTable, whether it is new or replayed from the log.

use super::contents::Contents;
use crate::delta::Delta;
use nvstore_engine_core::Scratch;
use nvstore_engine_core::journal::Op;
use nvstore_engine_core::{Record, RecordKind, Result, check_patch, check_sizes};

/// A delta that has grown to this share of its value is replaced by the value. That bounds
/// deltas, and lets reads of a key that is patched often end in the MemTable.
const VALUE_PER_DELTA: usize = 4;

impl Contents {
    /// Returns `false`, having changed nothing, for a patch or delete of a key with no value.
    #[inline]
    pub fn apply(&mut self, op: Op) -> Result<bool> {
        match op {
            Op::Put { key, value } => {
                check_sizes(key, value)?;
                self.memtable.set(&mut self.tree, Record::new(key, value)).map(|()| true)
            }
            Op::Patch { key, offset, bytes } => self.apply_patch(key, offset, bytes),
            Op::Delete { key } => {
                let newest = self.memtable.get(key)?.map(|(_, record)| record);
                if self.value_len(key, newest)?.is_none() {
                    return Ok(false);
                }
                let tombstone = Record { kind: RecordKind::Tombstone, key, value: &[] };
                self.memtable.set(&mut self.tree, tombstone).map(|()| true)
            }
        }
    }

    #[inline]
    fn apply_patch(&mut self, key: &[u8], offset: usize, bytes: &[u8]) -> Result<bool> {
        let newest = self.memtable.get(key)?;
        let Some(len) = self.value_len(key, newest.map(|(_, record)| record))? else {
            return Ok(false);
        };
        check_patch(len, offset, bytes.len())?;
        if let Some((ptr, Record { kind: RecordKind::Value, .. })) = newest {
            let value = Record::edit_value(&mut self.memtable.pool, ptr)?;
            value[offset..][..bytes.len()].copy_from_slice(bytes);
            return Ok(true);
        }

        let (mut kind, mut sum) = (RecordKind::Delta, Scratch::default());
        Delta::encode(len, offset, bytes, &mut sum);
        if let Some((_, older)) = newest {
            let patch = std::mem::take(&mut sum);
            Delta::parse(&patch)?.over(Delta::parse(older.value)?, &mut sum)?;
        }
        if sum.len() * VALUE_PER_DELTA > len {
            let delta = std::mem::take(&mut sum);
            self.get(key, &mut sum)?;
            Delta::parse(&delta)?.apply(&mut sum)?;
            kind = RecordKind::Value;
        }
        self.memtable.set(&mut self.tree, Record { kind, key, value: &sum }).map(|()| true)
    }
}
