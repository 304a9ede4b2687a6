//! Measures cells that run a YCSB workload on an engine, as `bench` does.

use super::conduct::Instrument;
use super::settings::{HOST, KEYS, Settings};
use crate::bench::report::{self, Outcome::Measured};
use crate::bench::size::Need;
use crate::measure::measure;
use crate::output::note;
use crate::progress::Progress;
use crate::scratch::Scratch;
use crate::{Error, Result, calibrate, profiles};
use nvstore_emulator::{Calibration, Medium, available_memory};
use nvstore_engine_core::EngineSpec;
use nvstore_study::{Cell, Fields, Outcome, Plan, Results, Study, fields};
use nvstore_ycsb::Device;
use serde_json::json;
use std::path::{Path, PathBuf};

/// Each baseline just before its NVM-aware twin.
pub const PAIRS: [[&str; 2]; 3] = [["inp", "nvm-inp"], ["cow", "nvm-cow"], ["log", "nvm-log"]];

const LATENCIES: [(&str, &str); 3] =
    [("profile=dram", "dram (1×)"), ("profile=low", "low (2×)"), ("profile=high", "high (8×)")];

const METHOD: &str = "Each cell runs in a process of its own, on a fresh store. Repetition r, from \
    0, uses the seed plus r, and all engines get the same operations. Loading is neither timed nor \
    counted, and every record is verified afterwards. Loads and stores are 64-byte lines between a \
    modelled cache and the device. The profiles dram, low and high delay each miss to 1, 2 and 8 \
    times the host's latency (host_read_ns). Every profile but host bears the cost of the probe \
    that does so.";

pub struct Driver<'a> {
    place: PathBuf,
    known: &'a [EngineSpec],
    ready: Option<(Scratch, Calibration)>,
}

/// The names of engines, with twins side by side and then any from outside.
pub fn in_pairs(engines: &[EngineSpec]) -> Vec<&'static str> {
    let mut names = Vec::from_iter(engines.iter().map(|engine| engine.name));
    names.sort_by_key(|name| {
        PAIRS.as_flattened().iter().position(|one| one == name).unwrap_or(usize::MAX)
    });
    names
}

/// A study of such cells, in which each engine always looks the same.
pub fn study(title: &str, plan: Plan, known: &[EngineSpec]) -> Study {
    let outsiders = in_pairs(known).into_iter().filter(|name| !PAIRS.as_flattened().contains(name));
    Study {
        method: vec![METHOD.into()],
        series: PAIRS.into_iter().flatten().chain(outsiders).map(String::from).collect(),
        labels: KEYS
            .iter()
            .chain(&LATENCIES)
            .map(|&(key, label)| (key.into(), label.into()))
            .collect(),
        ..Study::new(title, plan)
    }
}

impl<'a> Driver<'a> {
    pub fn new(place: Option<&Path>, known: &'a [EngineSpec]) -> Self {
        Self { place: Scratch::place(place), known, ready: None }
    }

    fn ensure_room(&self, scratch: &Scratch, cells: &[Settings]) -> Result<()> {
        let (room, place, memory) = (scratch.room, self.place.display(), available_memory());
        let lack = |need: fn(&nvstore_ycsb::Cell, Medium) -> Need| {
            cells
                .iter()
                .find_map(|one| need(&one.cell, room.medium).lack(room, memory.unwrap_or(u64::MAX)))
        };
        if let Some(lack) = lack(Need::least) {
            let remedy = "use a smaller size or another --dir";
            return Err(Error::Failed(format!(
                "a cell in {place} needs at least {lack}; {remedy}"
            )));
        }
        if let Some(lack) = lack(Need::most) {
            note(format_args!("note: some cells in {place} may need up to {lack}"));
        }
        if room.medium == Medium::Disk && cells.iter().any(|one| one.profile != HOST) {
            note(format_args!("note: {place} is on a disk, whose syncs will hide the profiles"));
        }
        Ok(())
    }
}

impl Instrument for Driver<'_> {
    fn prepare(&mut self, pending: &[Cell], earlier: &Results, machine: &mut Fields) -> Result<()> {
        let read = |cell: &Cell| Settings::read(&cell.settings, self.known);
        let scratch = Scratch::at(&self.place)?;
        self.ensure_room(&scratch, &pending.iter().map(read).collect::<Result<Vec<_>>>()?)?;

        // Profiles are multiples of the host's latency, so a resumed study keeps its calibration.
        let alike =
            machine.iter().fold(earlier.all(), |cells, (fact, value)| match value.is_null() {
                true => cells,
                false => cells.with(fact, value.clone()),
            });
        let host = match (alike.median("host_read_ns"), alike.median("host_write_gb_per_sec")) {
            (Some(random_read_ns), Some(write_gb_per_sec)) => {
                Calibration { random_read_ns, write_gb_per_sec }
            }
            _ => calibrate::host()?,
        };
        let host = Calibration {
            random_read_ns: host.random_read_ns.round(),
            write_gb_per_sec: (host.write_gb_per_sec * 10.0).round() / 10.0,
        };
        machine.extend(fields(json!({
            "medium": scratch.room.medium.to_string(),
            "host_read_ns": host.random_read_ns,
            "host_write_gb_per_sec": host.write_gb_per_sec,
        })));
        self.ready = Some((scratch, host));
        Ok(())
    }

    fn measure(&mut self, planned: &Cell, progress: &Progress) -> Result<Outcome> {
        let (scratch, host) = self.ready.as_ref().expect("the driver was prepared");
        let settings = Settings::read(&planned.settings, self.known)?;
        let Settings { engine, profile, cell, .. } = &settings;
        if let Err(reason) = cell.suits(engine.capabilities) {
            return Ok(Outcome::Skipped(format!("{}: {reason}", engine.name)));
        }
        let device = if profile == HOST {
            let Device { model, delay, .. } = Device::host();
            Device { name: HOST.into(), delay, model: settings.with_cache(model, None) }
        } else {
            let choice = profiles::choose(std::slice::from_ref(profile))?.remove(0);
            Device::emulated(profile, host.random_read_ns, |ns| {
                settings.with_cache(choice.at(ns), choice.cache_bytes())
            })
        };
        let shortfall =
            device.delay.as_ref().and_then(|delay| calibrate::shortfall(*host, &delay.0));
        let is_crowded = std::thread::available_parallelism()
            .is_ok_and(|cores| cores.get() < cell.threads as usize);
        let caveat = is_crowded.then(|| "there are more threads than cores".to_owned());
        let caveat = caveat.or(shortfall.map(|shortfall| format!("{profile}: {shortfall}")));

        let is_skew_unused =
            planned.settings.contains_key("skew") && cell.workload.skew().is_none();
        let caveat = caveat.or(is_skew_unused.then(|| "workloads a to f ignore skew".into()));

        let seed = cell.seed.wrapping_add(planned.repetition.into());
        let cell = nvstore_ycsb::Cell { device, seed, ..cell.clone() };
        let measured = Measured(measure(engine, &cell, scratch, progress)?.into());
        let mut row = report::row(engine, &cell, scratch.room.medium, caveat.as_deref(), measured);
        let per_op = |count: &str| row[count].as_f64().map(|count| count / cell.ops as f64);
        let (payload, footprint) = (row["payload_bytes"].as_f64(), row["footprint_bytes"].as_f64());
        // An engine that gives no account of its footprint must not seem to take none.
        let footprint = footprint.filter(|&bytes| bytes > 0.0);
        let derived = fields(json!({
            "loads_per_op": per_op("loads"),
            "stores_per_op": per_op("stores"),
            "flushes_per_op": per_op("flushes"),
            "fences_per_op": per_op("fences"),
            "footprint_per_payload": footprint.zip(payload).map(|(footprint, payload)| footprint / payload),
            "hash_path": cell.config.hash_path,
            "node_size": cell.config.node_size,
            "cache_bytes": cell.device.model.cache_bytes,
            "repetition_seed": seed,
        }));
        row.extend(derived);
        if footprint.is_none() {
            let parts = ["footprint", "table", "index", "log", "checkpoint", "other"];
            row.extend(parts.map(|part| (format!("{part}_bytes"), json!(null))));
        }
        row.retain(|key, _| !planned.settings.contains_key(key) && key != "skipped");
        Ok(Outcome::Measured(row))
    }
}
