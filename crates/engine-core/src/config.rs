//! The settings that engines are opened with.

use nvstore_nvm_alloc::Protocol;

/// Settings for one partition. Each engine reads those that apply to it. Sizes that shape stored
/// data count only when a store is created, so reopening with other settings loses nothing.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Config {
    /// How NVM-aware engines commit.
    pub protocol: Protocol,
    /// Bytes of storage past which writes fail with `Full`.
    pub max_size: u64,
    /// Bytes of volatile memory for caches, MemTables and the hash path together.
    pub memory: u64,
    /// Bytes of volatile memory for the table of `inp`, which is all of its data.
    pub table_memory: u64,
    /// Whether the in-place engines keep a hash table from key to record beside their tree.
    pub hash_path: bool,
    /// Bytes in a B+tree node in a pool, or `None` for the engine's own choice.
    pub node_size: Option<usize>,
    /// Bytes in a page of `cow` and a block of an SSTable.
    pub page_size: usize,
    /// Bytes in a pool's chunk of small blocks.
    pub chunk_size: usize,
    /// Bytes in a pool's log, and the longest step in which a write-ahead log grows.
    pub log_size: usize,
    /// Bytes at which a MemTable is flushed or frozen.
    pub memtable_size: u64,
    /// Bytes of log below which `inp` does not checkpoint.
    pub checkpoint_after: u64,
    /// Whether the log is cut as it grows. If not, it is cut only by
    /// [`Engine::checkpoint`](crate::Engine::checkpoint) and when space is short.
    pub auto_checkpoint: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            protocol: Protocol::default(),
            max_size: u64::MAX,
            memory: 256 << 20,
            table_memory: u64::MAX,
            hash_path: true,
            node_size: None,
            page_size: 4096,
            chunk_size: 64 << 10,
            log_size: 256 << 10,
            memtable_size: 32 << 20,
            checkpoint_after: 1 << 20,
            auto_checkpoint: true,
        }
    }
}

impl Config {
    /// Thresholds so low that a few hundred small writes reach every split, wrap, eviction,
    /// checkpoint and compaction.
    pub fn tiny() -> Self {
        Self {
            memory: 16 << 10,
            node_size: Some(256),
            page_size: 1024,
            chunk_size: 2048,
            log_size: 4096,
            memtable_size: 2048,
            checkpoint_after: 4096,
            ..Self::default()
        }
    }
}
