//! The settings of a cell that runs a YCSB workload on an engine.
//!
//! A preset gives the values of several at once, and any that a cell names itself win.

use super::Args;
use crate::bench::args::{self as flags, Memory};
use crate::{Error, Result, choices};
use bytesize::ByteSize;
use nvstore_emulator::{Hierarchy, LINE, PAPER_DRAM_NS, Profile};
use nvstore_engine_core::{Config, EngineSpec, Protocol};
use nvstore_study::{Fields, text};
use nvstore_ycsb::{Cell, Lengths, Skew, Updates, Workload};
use serde_json::Value;
use std::ops::RangeInclusive;

/// Every setting, and what an axis calls it.
pub const KEYS: [(&str, &str); 21] = [
    ("engine", "Engine"),
    ("preset", "Preset"),
    ("workload", "Workload"),
    ("skew", "Skew"),
    ("profile", "Device profile"),
    ("hierarchy", "Memory hierarchy"),
    ("commit", "Commit protocol"),
    ("update", "What an update writes"),
    ("group_commit", "Commits that share a sync"),
    ("hash_path", "Hash path"),
    ("node_size", "B+tree node size (bytes)"),
    ("field_bytes", "Field size (bytes)"),
    ("records", "Records"),
    ("ops", "Operations"),
    ("threads", "Threads"),
    ("memory", "Memory for caches and MemTables"),
    ("cache", "Modelled processor cache"),
    ("seed", "Seed"),
    ("time_split", "Time split"),
    ("wear", "Wear tracking"),
    ("since_checkpoint", "Transactions since the last checkpoint"),
];

pub const PRESETS: [&str; 2] = ["paper", "tuned"];

/// The profile that stands for the host's memory with no probe.
pub const HOST: &str = "host";

/// The paper's engines all commit in groups.
pub const PAPER_GROUP: u32 = 16;

/// A small run's data is at least this many times the modelled cache, or latency could not matter.
const DATA_PER_CACHE: u64 = 32;

/// A setting that gives all cells of a study one scaled cache, whatever their sizes.
pub const CACHE_LIMIT: &str = "scaled_cache_bytes";

const CACHES: RangeInclusive<u64> = 4 << 10..=1 << 30;

/// How much a cell does.
#[derive(Clone, Copy)]
pub struct Size {
    pub records: u64,
    pub ops: u64,
    pub threads: u32,
}

impl Size {
    pub const QUICK: Self = Self { records: 4_200, ops: 5_000, threads: 1 };
    const USUAL: Self = Self { records: 17_000, ops: 20_000, threads: 1 };
    const PAPER: Self = Self { records: 2_000_000, ops: 8_000_000, threads: 8 };

    pub fn of(args: &Args) -> Self {
        args.sized(Self::QUICK, Self::USUAL, Self::PAPER)
    }
}

pub struct Settings {
    pub engine: EngineSpec,
    pub profile: String,
    /// On the host's memory, until the profile is applied.
    pub cell: Cell,
    /// Bytes of modelled cache for each partition, if they were asked for.
    cache: Option<usize>,
    /// The most that leaves the data well above the cache.
    pub scaled_cache: usize,
    skew: Skew,
    memory: Memory,
}

impl Settings {
    /// Ignores fields other than the [`KEYS`] and [`CACHE_LIMIT`].
    pub fn read(fields: &Fields, known: &[EngineSpec]) -> Result<Self> {
        let workload = Workload::named("balanced", Skew::Low).expect("balanced is built in");
        let mut settings = Self {
            engine: *known.first().ok_or_else(|| Error::usage("there are no engines"))?,
            profile: "dram".into(),
            cell: Cell { recovery: false, ..Cell::new(workload, u32::MAX.into(), 1) },
            cache: None,
            scaled_cache: 0,
            skew: Skew::Low,
            memory: Memory::Percent(25.0),
        };
        // In the order of the keys, so that a preset and a workload come before what refines them.
        for (key, value) in KEYS.iter().filter_map(|(key, _)| Some((key, fields.get(*key)?))) {
            settings.set(key, value, known)?;
        }
        let cell = &mut settings.cell;
        if cell.workload.skew().is_some() {
            cell.workload.requests = settings.skew.requests();
        }
        cell.config = settings.memory.fit(cell.config.clone(), cell.payload_bytes(), cell.threads);
        cell.validate().map_err(Error::usage)?;
        let share = cell.payload_bytes() / u64::from(cell.threads) / DATA_PER_CACHE;
        let limit = fields.get(CACHE_LIMIT).and_then(Value::as_u64).unwrap_or(share);
        settings.scaled_cache = 1 << limit.clamp(*CACHES.start(), *CACHES.end()).ilog2();
        Ok(settings)
    }

    /// Checks the value of one of the [`KEYS`], and returns it as results spell it.
    pub fn check(key: &str, value: &Value, known: &[EngineSpec]) -> Result<Value> {
        Self::read(&Fields::new(), known)?.set(key, value, known)?;
        Ok(match (key, value.as_str().map(str::trim)) {
            ("engine", Some(name)) => {
                choices::choose(key, name, known, |one| one.name)?.name.into()
            }
            ("profile", Some(name)) if !is_built_in(&name.to_ascii_lowercase()) => name.into(),
            ("memory" | "cache", Some(size)) => size.into(),
            (_, Some(name)) => name.to_ascii_lowercase().into(),
            (_, None) => value.clone(),
        })
    }

    fn set(&mut self, key: &str, value: &Value, known: &[EngineSpec]) -> Result<()> {
        let refuse = |remedy: &str| Error::Usage(format!("{key} is {value}; {remedy}"));
        let name = || value.as_str().ok_or_else(|| refuse("use text in quotes"));
        let flag = || value.as_bool().ok_or_else(|| refuse("use true or false, without quotes"));
        let whole = |least: u64, most: u64| {
            let number = value.as_u64().filter(|number| (least..=most).contains(number));
            number.ok_or_else(|| {
                refuse(&format!("use a whole number from {least} to {most}, without quotes"))
            })
        };
        let (cell, most) = (&mut self.cell, u32::MAX.into());
        match key {
            "engine" => self.engine = choices::choose(key, name()?, known, |one| one.name)?,
            "preset" if choices::choose(key, name()?, &PRESETS, |one| one)? == "paper" => {
                let (protocol, node_size) = (Protocol::Undo, Some(512));
                cell.config = Config { protocol, node_size, hash_path: false, ..Config::default() };
                (cell.workload.updates, cell.group_commit) = (Updates::WholeTuple, PAPER_GROUP);
                cell.hierarchy = Hierarchy::NvmOnly;
            }
            "preset" => {}
            "workload" => {
                let name = choices::choose(key, name()?, &Workload::NAMES, |one| one)?;
                let named = Workload::named(name, Skew::Low).expect("the name was checked");
                cell.workload = Workload { updates: cell.workload.updates, ..named };
            }
            "skew" => self.skew = flags::skew(name()?)?,
            "profile" => self.profile = name()?.into(),
            "hierarchy" => cell.hierarchy = flags::hierarchy(name()?)?,
            "commit" => {
                cell.config.protocol = flags::protocol(name()?)?;
                // Its window takes the place of the preset's group.
                if cell.config.protocol.degree().is_some() {
                    cell.group_commit = 1;
                }
            }
            "update" => cell.workload.updates = flags::updates(name()?)?,
            "group_commit" => cell.group_commit = whole(1, 1 << 20)? as u32,
            "hash_path" => cell.config.hash_path = flag()?,
            "node_size" => cell.config.node_size = Some(whole(256, 4096)? as usize),
            "field_bytes" => {
                cell.workload.schema.field_lengths = Lengths::constant(whole(1, 1 << 20)? as u32);
            }
            "records" => cell.records = whole(1, most)?,
            "ops" => cell.ops = whole(1, most)?,
            "threads" => cell.threads = whole(1, 256)? as u32,
            "memory" => {
                self.memory = flags::memory(value.as_str().unwrap_or("")).map_err(refuse)?
            }
            "cache" => {
                let bytes = value
                    .as_u64()
                    .or_else(|| Some(value.as_str()?.trim().parse::<ByteSize>().ok()?.0));
                let bytes = bytes.filter(|bytes| CACHES.contains(bytes) && bytes.is_power_of_two());
                let remedy = "use a power of two from \"4KiB\" to \"1GiB\"";
                self.cache = Some(bytes.ok_or_else(|| refuse(remedy))? as usize);
            }
            "seed" => cell.seed = whole(0, u64::MAX)?,
            "time_split" => cell.time_split = flag()?,
            "wear" => cell.wear = flag()?,
            "since_checkpoint" => {
                (cell.since_checkpoint, cell.recovery) = (Some(whole(0, most)?), true)
            }
            _ => unreachable!("{key} is not one of the keys"),
        }
        Ok(())
    }

    /// A profile with this cell's cache: the one asked for, or the one that the profile's file
    /// gives as its `own`, or else the scaled one.
    pub fn with_cache(&self, profile: Profile, own: Option<usize>) -> Profile {
        let cache_bytes = self.cache.or(own).unwrap_or(self.scaled_cache.min(profile.cache_bytes));
        Profile { cache_bytes: cache_bytes.max(profile.cache_ways * LINE), ..profile }
    }

    /// The sizes of the data and of the caches, in a sentence.
    pub fn sizes(&self) -> String {
        let dram = Profile::named("dram", PAPER_DRAM_NS).expect("dram is built in");
        let (Cell { threads, config, .. }, cache) =
            (&self.cell, self.with_cache(dram, None).cache_bytes as u64);
        let data = self.cell.payload_bytes() / u64::from(*threads);
        format!(
            "Each partition holds {} of data, {} times its modelled processor cache of {}, and \
             its engine has {} for page caches and MemTables.",
            ByteSize(data),
            text::number((data / cache) as f64),
            ByteSize(cache),
            ByteSize(config.memory),
        )
    }
}

pub fn is_built_in(profile: &str) -> bool {
    profile == HOST || Profile::NAMES.contains(&profile)
}
