//! LMDB through heed. Each call is one transaction, and each commit syncs.

use crate::work::Work;
use heed::types::Bytes;
use heed::{CommitOrAbort, Database, Env, EnvFlags, EnvOpenOptions, RoTxn, RwTxn};
use nvstore_ycsb::{Error, Result, Target};
use std::ops::Bound;
use std::path::Path;

pub struct Lmdb {
    env: Env,
    table: Database<'static, Bytes, Bytes>,
    patched: Vec<u8>,
}

impl Lmdb {
    pub fn open(flags: EnvFlags, work: &Work, folder: &Path) -> anyhow::Result<Self> {
        let map_size = (4 * work.payload_limit as usize).next_multiple_of(64 << 20);
        // SAFETY: nothing else opens the folder, and no flag turns off locking or syncing.
        let env = unsafe { EnvOpenOptions::new().map_size(map_size).flags(flags).open(folder)? };
        let created = env.create_databases_and_commit(env.write_txn()?, |opener, tx| {
            opener.create_database(tx, None).map(CommitOrAbort::<_, ()>::Commit)
        })?;
        Ok(Self { table: created.unwrap_commit(), env, patched: Vec::new() })
    }
}

fn read<T>(env: &Env, work: impl FnOnce(&RoTxn) -> heed::Result<T>) -> Result<T> {
    env.read_txn().and_then(|tx| work(&tx)).map_err(Error::foreign)
}

fn write<T>(env: &Env, work: impl FnOnce(&mut RwTxn) -> heed::Result<T>) -> Result<T> {
    let transact = || {
        let mut tx = env.write_txn()?;
        let outcome = work(&mut tx)?;
        tx.commit().map(|()| outcome)
    };
    transact().map_err(Error::foreign)
}

impl Target for Lmdb {
    fn get(&mut self, key: &[u8], value: &mut Vec<u8>) -> Result<bool> {
        read(&self.env, |tx| {
            Ok(self.table.get(tx, key)?.map(|found| found.clone_into(value)).is_some())
        })
    }

    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        write(&self.env, |tx| self.table.put(tx, key, value))
    }

    /// LMDB cannot change part of a value, so this reads it and writes it back.
    fn patch(&mut self, key: &[u8], offset: usize, bytes: &[u8]) -> Result<bool> {
        write(&self.env, |tx| {
            let Some(found) = self.table.get(tx, key)? else { return Ok(false) };
            found.clone_into(&mut self.patched);
            self.patched[offset..][..bytes.len()].copy_from_slice(bytes);
            self.table.put(tx, key, &self.patched).map(|()| true)
        })
    }

    fn scan(
        &mut self,
        start: &[u8],
        limit: usize,
        mut visit: impl FnMut(&[u8], &[u8]),
    ) -> Result<()> {
        read(&self.env, |tx| {
            let records = self.table.range(tx, &(Bound::Included(start), Bound::Unbounded))?;
            records.take(limit).try_for_each(|record| record.map(|(key, value)| visit(key, value)))
        })
    }
}
