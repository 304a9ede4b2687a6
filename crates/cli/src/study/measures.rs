//! The measurements of a YCSB cell that figures can show, with their labels and units.

use nvstore_study::Measure;

pub struct Shown {
    /// The field, unless there are parts.
    pub name: &'static str,
    pub title: &'static str,
    label: &'static str,
    unit: f64,
    /// The field and label of each part of a stack.
    pub parts: &'static [(&'static str, &'static str)],
}

const MIB: f64 = (1 << 20) as f64;

pub const MEASURES: [Shown; 15] = [
    plain("ops_per_sec", "Throughput", "Throughput (thousand txn/s)", 1e3),
    plain("p50_ns", "Median latency", "Median latency (µs)", 1e3),
    plain("p99_ns", "Tail latency", "99th percentile (µs)", 1e3),
    plain("p999_ns", "Far tail latency", "99.9th percentile (µs)", 1e3),
    plain("loads_per_op", "Loads from the device", "Loads (lines per txn)", 1.0),
    plain("stores_per_op", "Stores to the device", "Stores (lines per txn)", 1.0),
    plain("flushes_per_op", "Flushes", "Flushes (lines per txn)", 1.0),
    plain("fences_per_op", "Fences and syncs", "Fences (per txn)", 1.0),
    plain("stall_ns_per_op", "Modelled stall", "Stall (µs per txn)", 1e3),
    plain("write_amplification", "Write amplification", "Device bytes per byte written", 1.0),
    plain("hottest_line_writes", "The hottest line", "Stores to one line", 1.0),
    plain("recovery_ms", "Recovery time", "Recovery time (ms)", 1.0),
    plain("footprint_bytes", "Peak footprint", "Peak footprint (MiB)", MIB),
    Shown {
        parts: &[
            ("table_bytes", "table"),
            ("index_bytes", "index"),
            ("log_bytes", "log"),
            ("checkpoint_bytes", "checkpoint"),
            ("other_bytes", "other"),
        ],
        ..plain("footprint", "Peak footprint", "Peak footprint (MiB)", MIB)
    },
    Shown {
        parts: &[
            ("storage_share", "storage"),
            ("recovery_share", "recovery"),
            ("index_share", "index"),
            ("other_share", "other"),
        ],
        ..plain("time_split", "Where the time goes", "Share of time (%)", 0.01)
    },
];

const fn plain(name: &'static str, title: &'static str, label: &'static str, unit: f64) -> Shown {
    Shown { name, title, label, unit, parts: &[] }
}

pub fn named(name: &str) -> Option<Shown> {
    MEASURES.into_iter().find(|measure| measure.name == name)
}

impl Shown {
    pub fn measure(&self) -> Measure {
        Measure::new(self.name, self.label).in_units_of(self.unit)
    }
}
