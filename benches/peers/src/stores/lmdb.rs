//! LMDB through heed. Its cache is the system's, so it takes no cache size.

use super::{Records, Setup, Skip, Store, Visit, copy_out, visit_all};
use anyhow::{Result, ensure};
use heed::types::Bytes;
use heed::{CommitOrAbort, Database, Env, EnvFlags, EnvOpenOptions, PutFlags};
use std::ops::Bound;
use std::sync::Arc;

struct Lmdb {
    env: Env,
    table: Database<'static, Bytes, Bytes>,
}

pub fn open(setup: &Setup, flags: EnvFlags) -> Result<Arc<dyn Store>> {
    let size = (8 * setup.record_bytes * setup.records as usize).next_multiple_of(1 << 30);
    // SAFETY: nothing else opens the folder, and no flag turns off locking or syncing.
    let env = unsafe {
        EnvOpenOptions::new().map_size(size).max_readers(1024).flags(flags).open(&setup.folder)?
    };
    ensure!(setup.key_len <= Some(env.max_key_size()), Skip("its keys are 511 bytes at most"));
    let created = env.create_databases_and_commit(env.write_txn()?, |opener, tx| {
        opener.create_database(tx, None).map(CommitOrAbort::<_, ()>::Commit)
    })?;
    Ok(Arc::new(Lmdb { table: created.unwrap_commit(), env }))
}

impl Lmdb {
    fn write(&self, flags: PutFlags, records: Records) -> Result<()> {
        let mut tx = self.env.write_txn()?;
        records(&mut |key, value| Ok(self.table.put_with_flags(&mut tx, flags, key, value)?))?;
        Ok(tx.commit()?)
    }
}

impl Store for Lmdb {
    fn get(&self, key: &[u8], value: &mut Vec<u8>) -> Result<bool> {
        Ok(copy_out(self.table.get(&*self.env.read_txn()?, key)?, value))
    }

    fn put_many(&self, records: Records) -> Result<()> {
        self.write(PutFlags::empty(), records)
    }

    fn import(&self, records: Records) -> Result<()> {
        self.write(PutFlags::APPEND, records)
    }

    fn patch(&self, key: &[u8], offset: usize, bytes: &[u8], spare: &mut Vec<u8>) -> Result<()> {
        let mut tx = self.env.write_txn()?;
        copy_out(self.table.get(&tx, key)?, spare);
        spare[offset..][..bytes.len()].copy_from_slice(bytes);
        self.table.put(&mut tx, key, spare)?;
        Ok(tx.commit()?)
    }

    fn delete(&self, key: &[u8]) -> Result<()> {
        let mut tx = self.env.write_txn()?;
        self.table.delete(&mut tx, key)?;
        Ok(tx.commit()?)
    }

    fn scan(&self, start: &[u8], limit: usize, visit: Visit) -> Result<()> {
        let tx = self.env.read_txn()?;
        // LMDB cannot seek to an empty key.
        let low = if start.is_empty() { Bound::Unbounded } else { Bound::Included(start) };
        visit_all(self.table.range(&tx, &(low, Bound::Unbounded))?.take(limit), visit)
    }

    fn scan_back(&self, visit: Visit) -> Result<()> {
        visit_all(self.table.rev_iter(&*self.env.read_txn()?)?, visit)
    }
}
