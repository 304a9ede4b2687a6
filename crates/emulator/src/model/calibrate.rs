//! Measures the host, and what a profile really delivers on it.

use super::{Hierarchy, Probe, Profile};
use crate::{Access, LINE, Region, Result, Storage};
use std::time::Instant;

/// Several times a large last-level cache, so that nearly every hop misses.
const SPAN: u64 = 256 << 20;
const LINES: u64 = SPAN / LINE as u64;

/// Each figure is the median of this many rounds, which sheds interruptions.
const ROUNDS: usize = 15;
const ROUND_NS: f64 = 8e6;

/// What a pointer chase and a streaming write measured.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Calibration {
    /// One dependent random load.
    pub random_read_ns: f64,
    /// Non-temporal writes, in 10^9 bytes a second.
    pub write_gb_per_sec: f64,
}

/// Measures the host's memory with no probe. Takes about half a second and 256 MiB.
pub fn calibrate_host() -> Result<Calibration> {
    measure(None)
}

/// Measures the host's memory through a probe that delays it to `profile`.
pub fn calibrate(profile: &Profile) -> Result<Calibration> {
    measure(Some(Probe::new(profile, Hierarchy::NvmOnly)?))
}

fn measure(probe: Option<Probe>) -> Result<Calibration> {
    // Volatile regions never touch the directory.
    let mut storage = Storage::open("/", Access::ReadOnly)?;
    if let Some(probe) = &probe {
        storage = storage.with_probe(probe.clone());
    }
    let mut region = storage.volatile_region(SPAN)?;
    link_lines(&mut region)?;
    if let Some(probe) = &probe {
        probe.set_delay(true);
    }

    let mut next = 0;
    let random_read_ns = median_ns(64, || {
        let link = region.read(next, 8)?.try_into().expect("eight bytes were read");
        next = u64::from_le_bytes(link);
        Ok(())
    })?;

    let (block, mut offset) = (vec![0xA5; 64 << 10], 0);
    let block_ns = median_ns(1, || {
        offset = (offset + block.len() as u64) % SPAN;
        region.write_nt(offset, &block)
    })?;
    region.fence()?;
    Ok(Calibration { random_read_ns, write_gb_per_sec: block.len() as f64 / block_ns })
}

/// Links all lines into one cycle that no prefetcher follows: a full-period linear congruence.
fn link_lines(region: &mut Region) -> Result<()> {
    for (line, bytes) in (0u64..).zip(region.edit(0, SPAN as usize)?.chunks_exact_mut(LINE)) {
        let next = (line * 1_664_525 + 1_013_904_223) % LINES;
        bytes[..8].copy_from_slice(&(next * LINE as u64).to_le_bytes());
    }
    Ok(())
}

/// The time of one `step`, with the clock read once every `batch` of them.
fn median_ns(batch: u32, mut step: impl FnMut() -> Result<()>) -> Result<f64> {
    let mut rounds = [0.0; ROUNDS];
    for round in &mut rounds {
        let (start, mut steps, mut elapsed) = (Instant::now(), 0, 0.0);
        while elapsed < ROUND_NS {
            (0..batch).try_for_each(|_| step())?;
            steps += batch;
            elapsed = start.elapsed().as_nanos() as f64;
        }
        *round = elapsed / f64::from(steps);
    }
    rounds.sort_by(f64::total_cmp);
    Ok(rounds[ROUNDS / 2])
}
