//! What a reader needs to know about where a cell was measured.

use crate::{Fields, fields};
use serde_json::json;
use std::env::consts::{ARCH, OS};
use std::fs;

/// This program and machine. What the system does not tell is null.
pub fn machine() -> Fields {
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let kibibytes = entry("/proc/meminfo", "MemTotal")
        .and_then(|total| total.trim_end_matches(" kB").parse::<u64>().ok());
    fields(json!({
        "version": env!("CARGO_PKG_VERSION"),
        "build": if cfg!(debug_assertions) { "debug" } else { "release" },
        "cpu": entry("/proc/cpuinfo", "model name"),
        "cores": std::thread::available_parallelism().ok(),
        "ram_gib": kibibytes.map(|total| total.div_ceil(1 << 20)),
        "os": format!("{ARCH} {OS} {kernel}").trim(),
    }))
}

/// The value of a `name: value` line.
fn entry(path: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.split_once(':'));
    value.map(|(_, value)| value.trim().into())
}
