//! SQLite in WAL mode with `synchronous=FULL`, prepared statements and mapped reads.
//!
//! Threads share one connection, which keeps its file lock: that saves system calls in every
//! transaction, and writers do not sleep on a busy database. Keys of 8 bytes are row ids, and
//! small rows with other keys go in a table `WITHOUT ROWID`.

use super::{Records, Setup, Store, Visit};
use anyhow::{Result, ensure};
use rusqlite::types::ValueRef;
use rusqlite::{Connection, Params};
use std::sync::{Arc, Mutex, MutexGuard};

const PUT: &str = "INSERT INTO t VALUES (?, ?) ON CONFLICT DO UPDATE SET v = excluded.v";

/// A twentieth of a page, up to which SQLite advises `WITHOUT ROWID`.
const SMALL_ROW: usize = 200;

struct Sqlite {
    connection: Mutex<Connection>,
    keys_are_ids: bool,
}

pub fn open(setup: &Setup) -> Result<Arc<dyn Store>> {
    let connection = Connection::open(setup.folder.join("store.sqlite"))?;
    let keys_are_ids = setup.key_len == Some(8);
    let table = match setup.record_bytes {
        _ if keys_are_ids => "(k INTEGER PRIMARY KEY, v BLOB)",
        ..=SMALL_ROW => "(k BLOB PRIMARY KEY, v BLOB) WITHOUT ROWID",
        _ => "(k BLOB PRIMARY KEY, v BLOB)",
    };
    let (kib, mapped) = (setup.cache_bytes / 1024, i64::MAX);
    connection.execute_batch(&format!(
        "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
         PRAGMA cache_size = -{kib}; PRAGMA mmap_size = {mapped};
         CREATE TABLE IF NOT EXISTS t {table};"
    ))?;
    Ok(Arc::new(Sqlite { connection: Mutex::new(connection), keys_are_ids }))
}

impl Sqlite {
    fn connection(&self) -> MutexGuard<'_, Connection> {
        self.connection.lock().expect("no thread has panicked")
    }

    /// Flipping the sign bit keeps ids in the order of their keys. The empty key is the least.
    fn key<'a>(&self, key: &'a [u8]) -> ValueRef<'a> {
        match self.keys_are_ids {
            true => ValueRef::Integer(key.try_into().map_or(0, i64::from_be_bytes) ^ i64::MIN),
            false => ValueRef::Blob(key),
        }
    }

    fn select(&self, sql: &str, params: impl Params, limit: usize, visit: Visit) -> Result<()> {
        let connection = self.connection();
        let mut statement = connection.prepare_cached(sql)?;
        let mut rows = statement.query(params)?;
        for _ in 0..limit {
            let Some(row) = rows.next()? else { break };
            let value = row.get_ref(1)?.as_blob()?;
            match row.get_ref(0)? {
                ValueRef::Integer(id) => visit(&(id ^ i64::MIN).to_be_bytes(), value),
                key => visit(key.as_blob()?, value),
            }
        }
        Ok(())
    }

    fn execute(&self, sql: &str, params: impl Params) -> Result<()> {
        Ok(self.connection().prepare_cached(sql)?.execute(params).map(drop)?)
    }
}

impl Store for Sqlite {
    fn get(&self, key: &[u8], value: &mut Vec<u8>) -> Result<bool> {
        let mut found = false;
        self.select("SELECT 0, v FROM t WHERE k = ?", [self.key(key)], 1, &mut |_, stored| {
            stored.clone_into(value);
            found = true;
        })?;
        Ok(found)
    }

    fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        self.execute(PUT, (self.key(key), value))
    }

    fn put_many(&self, records: Records) -> Result<()> {
        let connection = self.connection();
        let mut put = connection.prepare_cached(PUT)?;
        connection.prepare_cached("BEGIN")?.execute(())?;
        records(&mut |key, value| Ok(put.execute((self.key(key), value)).map(drop)?))?;
        Ok(connection.prepare_cached("COMMIT")?.execute(()).map(drop)?)
    }

    fn delete(&self, key: &[u8]) -> Result<()> {
        self.execute("DELETE FROM t WHERE k = ?", [self.key(key)])
    }

    fn scan(&self, start: &[u8], limit: usize, visit: Visit) -> Result<()> {
        self.select("SELECT k, v FROM t WHERE k >= ? ORDER BY k", [self.key(start)], limit, visit)
    }

    fn scan_back(&self, visit: Visit) -> Result<()> {
        self.select("SELECT k, v FROM t ORDER BY k DESC", (), usize::MAX, visit)
    }

    fn check(&mut self) -> Result<()> {
        let found: String =
            self.connection().query_row("PRAGMA integrity_check", (), |row| row.get(0))?;
        ensure!(found == "ok", "{found}");
        Ok(())
    }
}
