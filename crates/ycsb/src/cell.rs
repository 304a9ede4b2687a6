//! The settings of one measurement. They serialise, so that another process can take it.

use crate::error::ensure_within;
use crate::wire::{ConfigFields, HierarchyName, ProfileFields};
use crate::{Contents, Error, Op, Result, Script, Share, Version, Workload};
use nvstore_emulator::{Hierarchy, PAPER_DRAM_NS, Profile};
use nvstore_engine_core::{Capabilities, Config};
use serde::{Deserialize, Serialize};

/// The memory that a cell runs on.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Device {
    /// The name that results carry.
    pub name: String,
    /// What accesses are slowed to. With `None` the timed pass has no probe at all, and the
    /// counts come from a pass of their own.
    pub delay: Option<Delay>,
    /// The device as it is on every host: it shapes the counts and prices the modelled stall.
    #[serde(with = "ProfileFields")]
    pub model: Profile,
}

/// A device's figures on this host.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Delay(#[serde(with = "ProfileFields")] pub Profile);

impl Device {
    /// `dram` on its own: the host's memory, timed with no probe. A comparison of profiles
    /// takes `dram` from [`Device::emulated`] instead, so that all bear the probe's cost alike.
    pub fn host() -> Self {
        let model = Profile::named("dram", PAPER_DRAM_NS).expect("dram is built in");
        Self { name: "dram".into(), delay: None, model }
    }

    /// A device behind the probe. `profile` gives its figures for a DRAM latency.
    pub fn emulated(name: &str, host_ns: f64, profile: impl Fn(f64) -> Profile) -> Self {
        let delay = Some(Delay(profile(host_ns)));
        Self { name: name.into(), delay, model: profile(PAPER_DRAM_NS) }
    }
}

/// Everything about a measurement but the engine.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Cell {
    /// What is done.
    pub workload: Workload,
    /// On which memory.
    pub device: Device,
    /// Where volatile regions live.
    #[serde(with = "HierarchyName")]
    pub hierarchy: Hierarchy,
    /// The settings of each partition.
    #[serde(with = "ConfigFields")]
    pub config: Config,
    /// Commits that share one sync.
    pub group_commit: u32,
    /// Records loaded, in all partitions together.
    pub records: u64,
    /// Operations timed, in all partitions together.
    pub ops: u64,
    /// Threads, each with a partition of its own.
    pub threads: u32,
    /// Chooses the operations.
    pub seed: u64,
    /// Whether to find the [`TimeSplit`](crate::TimeSplit), which takes a pass of its own.
    #[serde(default)]
    pub time_split: bool,
    /// Whether to find the line with the most stores. Beside a delay that takes a pass of its own.
    #[serde(default)]
    pub wear: bool,
    /// Whether the store is to be killed, and its recovery timed.
    #[serde(default = "yes")]
    pub recovery: bool,
    /// The writing transactions, in all partitions together, between the last checkpoint and each
    /// kill. With `None` the engine is killed wherever the workload has left it.
    #[serde(default)]
    pub since_checkpoint: Option<u64>,
}

fn yes() -> bool {
    true
}

impl Cell {
    /// One thread on the host's memory, each commit durable, with default settings.
    pub fn new(workload: Workload, records: u64, ops: u64) -> Self {
        Self {
            workload,
            device: Device::host(),
            hierarchy: Hierarchy::default(),
            config: Config::default(),
            group_commit: 1,
            records,
            ops,
            threads: 1,
            seed: 1,
            time_split: false,
            wear: false,
            recovery: true,
            since_checkpoint: None,
        }
    }

    /// Fails, naming the setting and its range, unless the cell can run.
    pub fn validate(&self) -> Result<()> {
        ensure_within("threads", self.threads, 1..=256)?;
        ensure_within("records", self.records, 1..=u32::MAX.into())?;
        ensure_within("ops", self.ops, 1..=u32::MAX.into())?;
        ensure_within("group-commit", self.group_commit, 1..=1 << 20)?;
        ensure_within("since-checkpoint", self.since_checkpoint.unwrap_or(0), 0..=u32::MAX.into())?;
        let (group, protocol) = (self.group_commit, self.config.protocol);
        if group > 1 && protocol.degree().is_some_and(|degree| group != degree.get().into()) {
            let cause = format!("{protocol} is a group commit itself, and not one of {group}");
            return Err(Error::Invalid(format!("{cause}; give only one of the two")));
        }
        if self.records < self.threads.into() {
            let Self { records, threads, .. } = self;
            let cause = format!("{threads} threads cannot share {records} records");
            return Err(Error::Invalid(format!("{cause}; use at least one record a thread")));
        }
        self.workload.validate()
    }

    /// Fails with [`Error::Skipped`] if the workload needs what an engine lacks.
    pub fn suits(&self, capabilities: Capabilities) -> Result<()> {
        if self.workload.mix.scan > 0.0 && !capabilities.scans {
            return Err(Error::Skipped("scans"));
        }
        Ok(())
    }

    /// The group, or the window of `speculative:N`: they are one mechanism.
    pub fn commits_per_sync(&self) -> u32 {
        self.group_commit.max(self.config.protocol.degree().map_or(1, |degree| degree.get().into()))
    }

    /// About how many bytes of keys and values the store holds at the end.
    pub fn payload_bytes(&self) -> u64 {
        self.final_records().saturating_mul(self.workload.schema.max_record_bytes())
    }

    /// About how many bytes of memory the driver takes for itself.
    pub fn driver_bytes(&self) -> u64 {
        let versions = size_of::<Version>() as u64 * u64::from(self.workload.schema.fields);
        let ops = self.records.saturating_add(self.ops).saturating_mul(size_of::<Op>() as u64);
        ops.saturating_add(self.final_records().saturating_mul(versions))
    }

    fn final_records(&self) -> u64 {
        self.records.saturating_add(self.workload.mix.expected_inserts(self.ops))
    }

    pub(crate) fn shares(&self) -> impl Iterator<Item = Share> + use<> {
        let count = self.threads;
        (0..count).map(move |index| Share { index, count })
    }

    pub(crate) fn plan(&self, share: Share) -> Result<Plan> {
        let mut contents = Contents::empty(self.workload.schema, share)?;
        let load = contents.load(share.of(self.records))?;
        let work = contents.generate(&self.workload, share.of(self.ops), self.seed)?;
        Ok(Plan { share, load, work, contents })
    }
}

/// All that one partition of a cell does, and what it holds afterwards.
pub(crate) struct Plan {
    pub share: Share,
    pub load: Script,
    pub work: Script,
    pub contents: Contents,
}
