//! Serde for the types of lower layers, which do without it. A field added there and not here
//! fails to compile, so no setting can be lost on the way to another process.

use nvstore_emulator::{Hierarchy, Profile};
use nvstore_engine_core::{Config, Protocol};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Serialize, Deserialize)]
#[serde(remote = "Hierarchy", rename_all = "kebab-case")]
pub enum HierarchyName {
    NvmOnly,
    Hybrid,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Profile")]
pub struct ProfileFields {
    random_read_ns: f64,
    sequential_read_ns: f64,
    overlap: f64,
    persist_ns: f64,
    read_gb_per_sec: f64,
    write_gb_per_sec: f64,
    internal_line_bytes: usize,
    write_buffer_bytes: usize,
    cache_bytes: usize,
    cache_ways: usize,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Config")]
pub struct ConfigFields {
    #[serde(serialize_with = "write_protocol", deserialize_with = "read_protocol")]
    protocol: Protocol,
    max_size: u64,
    memory: u64,
    table_memory: u64,
    hash_path: bool,
    node_size: Option<usize>,
    page_size: usize,
    chunk_size: usize,
    log_size: usize,
    memtable_size: u64,
    checkpoint_after: u64,
    auto_checkpoint: bool,
}

fn write_protocol<S: Serializer>(protocol: &Protocol, out: S) -> Result<S::Ok, S::Error> {
    out.collect_str(protocol)
}

fn read_protocol<'de, D: Deserializer<'de>>(input: D) -> Result<Protocol, D::Error> {
    String::deserialize(input)?.parse().map_err(serde::de::Error::custom)
}
