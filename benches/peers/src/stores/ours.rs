//! nvstore as an application uses it: the public `Db`, with its defaults.

use nvstore::{Db, EngineKind, Options};
use nvstore_ycsb::{Result, Target};
use std::path::Path;

pub struct Ours(Db);

impl Ours {
    pub fn open(engine: EngineKind, folder: &Path) -> anyhow::Result<Self> {
        Ok(Self(Options::new().engine(engine).open(folder)?))
    }
}

impl Target for Ours {
    fn get(&mut self, key: &[u8], value: &mut Vec<u8>) -> Result<bool> {
        Ok(self.0.get_into(key, value)?)
    }

    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        Ok(self.0.put(key, value)?)
    }

    fn patch(&mut self, key: &[u8], offset: usize, bytes: &[u8]) -> Result<bool> {
        Ok(self.0.patch(key, offset, bytes)?)
    }

    fn scan(&mut self, start: &[u8], limit: usize, visit: impl FnMut(&[u8], &[u8])) -> Result<()> {
        Ok(self.0.scan(start, limit, visit).map(drop)?)
    }
}
