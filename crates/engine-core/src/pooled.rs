//! What engines that keep their data in a pool have in common.

use crate::{Config, Footprint, Result};
use nvstore_emulator::Storage;
use nvstore_nvm_alloc::{Geometry, Pool, PoolOptions, Usage};

impl Config {
    /// Opens or creates the pool of the engine named `owner`.
    pub fn open_pool(&self, storage: &Storage, owner: &'static str) -> Result<Pool> {
        let geometry = Geometry { chunk_size: self.chunk_size, log_size: self.log_size };
        let (protocol, max_size) = (self.protocol, self.max_size);
        Pool::open(storage, &PoolOptions { owner, geometry, protocol, max_size })
    }
}

impl From<Usage> for Footprint {
    fn from(Usage { table, index, log, total }: Usage) -> Self {
        Self { table, index, log, checkpoint: 0, other: total.saturating_sub(table + index + log) }
    }
}
