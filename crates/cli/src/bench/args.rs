//! The flags of `bench`, and the cells that they describe.

use super::size::Size;
use crate::output::Format;
use crate::{Result, choices};
use bytesize::ByteSize;
use clap::value_parser;
use nvstore_emulator::Hierarchy;
use nvstore_engine_core::{Config, Protocol};
use nvstore_ycsb::{Cell, Skew, Updates, Workload};
use std::path::PathBuf;

/// Below this a partition's caches and MemTables are too small to be worth measuring.
const LEAST_MEMORY: u64 = 256 << 10;

/// A scan reads 50 records on average, so by default there are this many times fewer.
const SCAN_COST: u64 = 10;

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Args {
    /// Engines to compare
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "all")]
    pub engine: Vec<String>,
    /// Workloads: read-only, read-heavy, balanced, write-heavy, or YCSB's a to f
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "balanced")]
    workload: Vec<String>,
    /// Skew of the first four workloads: low or high
    #[arg(long, default_value = "low", value_parser = skew)]
    skew: Skew,
    /// Devices to emulate: dram, low, high, optane, cxl, or TOML files
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "dram")]
    pub profile: Vec<String>,
    /// Where volatile memory lives: nvm-only (on the device too) or hybrid (in DRAM)
    #[arg(long, default_value = "nvm-only", value_parser = hierarchy)]
    hierarchy: Hierarchy,
    /// Commit protocol of the NVM-aware engines: undo, wal, eager or speculative:N
    #[arg(long, value_name = "PROTOCOL", default_value_t, value_parser = protocol)]
    commit: Protocol,
    /// Commits that share one sync
    #[arg(long, value_name = "N", default_value_t = 1)]
    group_commit: u32,
    /// What an update writes: field or tuple
    #[arg(long, default_value = "field", value_parser = updates)]
    update: Updates,
    /// Records of 1 KB to load [default: 100000, or fewer if room is short]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=u32::MAX.into()))]
    pub records: Option<u64>,
    /// Operations to time [default: 200000, or fewer for scans or on a disk]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=u32::MAX.into()))]
    pub ops: Option<u64>,
    /// Threads, each with a partition of its own
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub threads: u32,
    /// Memory for caches, MemTables and hash paths: a share of the payload, or a size like 64MiB
    #[arg(long, value_name = "SHARE|SIZE", default_value = "25%", value_parser = memory)]
    memory: Memory,
    /// Chooses the operations
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// Split the time into storage, recovery, index and other, in a pass of its own
    #[arg(long)]
    time_split: bool,
    /// Find the most stores to one line
    #[arg(long)]
    wear: bool,
    /// Time recovery after exactly this many writes since a checkpoint
    #[arg(long, value_name = "N")]
    since_checkpoint: Option<u64>,
    /// Do not time recovery
    #[arg(long, conflicts_with = "since_checkpoint")]
    no_recovery: bool,
    /// Where to put a scratch folder [default: /dev/shm if it has room, else the temporary one]
    #[arg(long)]
    pub dir: Option<PathBuf>,
    /// How to print the results
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    pub format: Format,
}

#[derive(Clone, Copy)]
pub enum Memory {
    Percent(f64),
    Bytes(u64),
}

impl Args {
    pub fn workloads(&self) -> Result<Vec<Workload>> {
        let names =
            choices::choose_list("workload", &self.workload, &Workload::NAMES, |name| name)?;
        let preset = |name| Workload::named(name, self.skew).expect("the name was checked");
        Ok(names
            .into_iter()
            .map(|name| Workload { updates: self.update, ..preset(name) })
            .collect())
    }

    /// The cell for one workload, on the host's memory.
    pub fn cell(&self, workload: &Workload, size: Size) -> Cell {
        let cost = if workload.mix.scan > 0.0 { SCAN_COST } else { 1 };
        let ops = self.ops.unwrap_or(size.ops.div_ceil(cost));
        let cell = Cell::new(workload.clone(), size.records, ops);
        let usual = Config { protocol: self.commit, ..Config::default() };
        Cell {
            hierarchy: self.hierarchy,
            config: self.memory.fit(usual, cell.payload_bytes(), self.threads),
            group_commit: self.group_commit,
            threads: self.threads,
            seed: self.seed,
            time_split: self.time_split,
            wear: self.wear,
            recovery: !self.no_recovery,
            since_checkpoint: self.since_checkpoint,
            ..cell
        }
    }
}

impl Memory {
    /// Gives each partition its share. The checkpoint threshold shrinks with a small one, so that
    /// it checkpoints too.
    pub fn fit(self, usual: Config, payload: u64, threads: u32) -> Config {
        let each = |total: u64| (total / u64::from(threads.max(1))).max(LEAST_MEMORY);
        let memory = each(match self {
            Self::Percent(percent) => (payload as f64 * percent / 100.0) as u64,
            Self::Bytes(bytes) => bytes,
        });
        Config { memory, checkpoint_after: usual.checkpoint_after.min(each(payload / 4)), ..usual }
    }
}

pub fn hierarchy_name(hierarchy: Hierarchy) -> &'static str {
    match hierarchy {
        Hierarchy::NvmOnly => "nvm-only",
        Hierarchy::Hybrid => "hybrid",
    }
}

pub fn updates_name(updates: Updates) -> &'static str {
    match updates {
        Updates::OneField => "field",
        Updates::WholeTuple => "tuple",
    }
}

pub fn skew(name: &str) -> Result<Skew> {
    choices::choose("skew", name, &Skew::ALL, Skew::name)
}

pub fn hierarchy(name: &str) -> Result<Hierarchy> {
    choices::choose("hierarchy", name, &[Hierarchy::NvmOnly, Hierarchy::Hybrid], hierarchy_name)
}

pub fn protocol(name: &str) -> Result<Protocol> {
    name.parse().map_err(crate::Error::usage)
}

pub fn updates(name: &str) -> Result<Updates> {
    choices::choose("update", name, &[Updates::OneField, Updates::WholeTuple], updates_name)
}

pub fn memory(text: &str) -> Result<Memory, &'static str> {
    let memory = match text.trim().strip_suffix('%') {
        Some(share) => {
            share.trim().parse().ok().filter(|n| (0.0..=1000.0).contains(n)).map(Memory::Percent)
        }
        // A bare number could mean a percentage, a fraction or bytes.
        None if text.trim().parse::<f64>().is_ok() => None,
        None => text.trim().parse().ok().map(|ByteSize(bytes)| Memory::Bytes(bytes)),
    };
    memory.ok_or("use a share of the payload from 0% to 1000%, or a size such as 64MiB")
}
