//! The figures of one run.

use crate::{Cell, Kind, TimeSplit, Timing};
use nvstore_emulator::Counts;
use nvstore_engine_core::Footprint;
use serde::{Deserialize, Serialize};

/// What a cell measured. Counts are totals over its operations, without the load.
#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize)]
pub struct Row {
    /// Operations a second, of all threads together.
    pub ops_per_sec: f64,
    /// The median latency of an operation.
    pub p50_ns: u64,
    /// The 99th percentile.
    pub p99_ns: u64,
    /// The 99.9th percentile.
    pub p999_ns: u64,
    /// Lines fetched from the device.
    pub loads: u64,
    /// Lines sent to the device.
    pub stores: u64,
    /// Lines that a flush named.
    pub flushes: u64,
    /// Fences and file syncs.
    pub fences: u64,
    /// Internal lines that the device wrote.
    pub device_writes: u64,
    /// The modelled wait for the device, which does not depend on the host.
    pub stall_ns_per_op: f64,
    /// Peak memory and storage by the engine's own account: the sum of each partition's peak.
    pub footprint_bytes: u64,
    /// The part of that peak in records.
    pub table_bytes: u64,
    /// The part in indexes.
    pub index_bytes: u64,
    /// The part in logs.
    pub log_bytes: u64,
    /// The part in checkpoints.
    pub checkpoint_bytes: u64,
    /// The part in caches, allocator metadata and free space.
    pub other_bytes: u64,
    /// The keys and values that the store held at the end.
    pub payload_bytes: u64,
    /// The bytes that the operations asked to write: new keys, and new values or fields.
    pub written_payload_bytes: u64,
    /// The bytes that the device wrote for each of those, if there were any.
    pub write_amplification: Option<f64>,
    /// The most stores to one line, if the cell asked for wear.
    pub hottest_line_writes: Option<u64>,
    /// Where the time went, if the cell asked.
    #[serde(flatten)]
    pub time_split: TimeSplit,
}

impl Row {
    pub(crate) fn new(
        cell: &Cell,
        timing: &Timing,
        counts: Counts,
        peak: Footprint,
        payload_bytes: u64,
        written_payload_bytes: u64,
    ) -> Self {
        let device_bytes = counts.device_writes * cell.device.model.internal_line_bytes as u64;
        let latencies = timing.latencies(&Kind::ALL);
        Self {
            ops_per_sec: timing.ops_per_sec(),
            p50_ns: latencies.value_at_quantile(0.5),
            p99_ns: latencies.value_at_quantile(0.99),
            p999_ns: latencies.value_at_quantile(0.999),
            loads: counts.loads,
            stores: counts.stores,
            flushes: counts.flushes,
            fences: counts.fences,
            device_writes: counts.device_writes,
            stall_ns_per_op: cell.device.model.stall_ns(&counts) / cell.ops as f64,
            footprint_bytes: peak.total(),
            table_bytes: peak.table,
            index_bytes: peak.index,
            log_bytes: peak.log,
            checkpoint_bytes: peak.checkpoint,
            other_bytes: peak.other,
            payload_bytes,
            written_payload_bytes,
            write_amplification: (written_payload_bytes > 0)
                .then(|| device_bytes as f64 / written_payload_bytes as f64),
            ..Self::default()
        }
    }
}
