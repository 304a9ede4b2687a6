//! Measures the cells of the study.

use super::{Cluster, recovery, redis};
use crate::progress::Progress;
use crate::scratch::Scratch;
use crate::stopwatch::Stopwatch;
use crate::study::conduct::Instrument;
use crate::study::{Args, bare};
use crate::ycsb::{Preset, Records};
use crate::{Error, Result};
use nvstore::{Db, Medium, Table};
use nvstore_emulator::{Access, Storage};
use nvstore_mirror::{Config, Content};
use nvstore_study::{Cell, Fields, Outcome, Results, fields};
use serde_json::json;
use std::path::PathBuf;
use std::time::{Duration, Instant};

const REGION: u64 = 64 << 20;
const PAGE: u64 = 4096;

pub const RECORDS: u64 = 10_000;
pub const VALUE: [u8; 1000] = [7; 1000];
pub const FIELD: usize = 100;

/// Commits, and then bare exchanges, in one turn.
const TURN: u64 = 200;

/// A frame's header and a sync point's position; and an acknowledgement.
const FRAMING: usize = 28;
const ACK: usize = 16;

pub struct Bench {
    places: [PathBuf; 2],
    /// In memory, and where the report goes.
    ready: Option<[Scratch; 2]>,
}

impl Bench {
    pub fn new(args: &Args) -> Self {
        Self { places: [Scratch::place(args.dir.as_deref()), args.out.clone()], ready: None }
    }

    pub fn memory(&self) -> &Scratch {
        &self.ready.as_ref().expect("it was prepared")[0]
    }

    fn disk(&self) -> &Scratch {
        &self.ready.as_ref().expect("it was prepared")[1]
    }

    pub fn cluster(&self, scheme: &str, adjust: impl FnOnce(&mut Config)) -> Result<Cluster> {
        Cluster::start(scheme, self.memory(), self.disk(), adjust)
    }

    fn sync(&self, scheme: &str, bytes: u64, threads: u64, duration: Duration) -> Result<Fields> {
        let place = |random: u64| random % ((REGION - bytes) / PAGE) * PAGE;
        let filled = |random: u64, buffer: &mut [u8]| buffer.fill(random as u8);
        if scheme == "unreplicated" {
            let folder = self.memory().folder()?;
            let storage = Storage::open(folder.path(), Access::ReadWrite)?;
            storage.create_region("region")?.resize(REGION)?;
            let make = || {
                let (mut region, mut buffer) =
                    (storage.open_region("region")?, vec![0; bytes as usize]);
                Ok(move |random| {
                    filled(random, &mut buffer);
                    region.write(place(random), &buffer)?;
                    Ok(region.flush(place(random), buffer.len()).and_then(|()| region.fence())?)
                })
            };
            return Ok(Stopwatch::race(threads, duration, make)?.fields());
        }
        let cluster = self.cluster(scheme, |config| config.content = Content::Region(REGION))?;
        let region = cluster.node(0).region()?;
        // A page's first store copies it, which is no part of a sync.
        (0..REGION).step_by(PAGE as usize).try_for_each(|offset| region.write(offset, &[0]))?;
        let make = || {
            let (region, mut buffer) = (&region, vec![0; bytes as usize]);
            Ok(move |random| {
                filled(random, &mut buffer);
                region.write(place(random), &buffer)?;
                Ok(region.msync(place(random)..place(random) + bytes)?)
            })
        };
        let timed = Stopwatch::race(threads, duration, make)?;
        cluster.verify().map(|()| timed.fields())
    }

    pub fn ycsb(&self, scheme: &str, preset: &Preset) -> Result<Fields> {
        let play = |db: &Db| {
            let records = Records(Table::clone(db));
            let tally = preset.load(&records).and_then(|()| preset.run(&records))?;
            Ok(fields(json!({"ops_per_sec": tally.ops as f64 / tally.elapsed.as_secs_f64()})))
        };
        if scheme == "unreplicated" {
            return play(&Db::open(self.memory().folder()?.path())?);
        }
        let cluster = self.cluster(scheme, |_| {})?;
        let measured = play(&cluster.node(0).db()?)?;
        cluster.verify().map(|()| measured)
    }

    fn loaded(&self) -> Result<(Cluster, Db)> {
        let cluster = self.cluster("sync-flush", |_| {})?;
        let db = cluster.node(0).db()?;
        db.write(|tx| (0..RECORDS).try_for_each(|key| tx.put(key.to_be_bytes(), VALUE)))?;
        Ok((cluster, db))
    }

    fn commit(&self, duration: Duration) -> Result<Fields> {
        let (cluster, db) = self.loaded()?;
        let streamed = || cluster.node(1).status().streamed_bytes;
        let before = streamed();
        (0..TURN).try_for_each(|random| update(&db, random))?;
        let bytes = ((streamed() - before) / TURN) as usize + FRAMING;
        let (mut exchange, start) = (bare::Exchange::new(bytes, ACK)?, Instant::now());
        let (mut ours, mut bare) = (Stopwatch::default(), Stopwatch::default());
        while start.elapsed() < 2 * duration {
            for _ in 0..TURN {
                let random = nvstore_engine_core::checksum(&ours.calls().to_le_bytes(), 0);
                ours.time(|| update(&db, random))?;
            }
            (0..TURN).try_for_each(|_| bare.time(|| exchange.once()))?;
        }
        let mut measured = ours.fields();
        measured.extend(fields(json!({
            "sent_bytes": bytes,
            "bare_p50_ns": bare.median_ns(),
            "times_bare": ours.median_ns() / bare.median_ns(),
            "mean_times_bare": ours.mean_ns() / bare.mean_ns(),
        })));
        cluster.verify().map(|()| measured)
    }

    fn updates(&self, clients: u64, duration: Duration) -> Result<Fields> {
        let (cluster, db) = self.loaded()?;
        let timed = Stopwatch::race(clients, duration, || Ok(|random| update(&db, random)))?;
        cluster.verify().map(|()| timed.fields())
    }
}

pub fn preset(cell: &Cell, threads: u32) -> Preset {
    let [records, ops] = ["records", "ops"].map(|key| cell.count(key).unwrap_or(1));
    Preset { workload: cell.text("workload").into(), records, ops, threads, seed: cell.seed() }
}

/// The record, offset and bytes of an update.
pub fn drawn(random: u64) -> (u64, usize, [u8; FIELD]) {
    (random % RECORDS, (random >> 32) as usize % 10 * FIELD, [(random >> 56) as u8; FIELD])
}

fn update(db: &Db, random: u64) -> Result<()> {
    let (key, offset, bytes) = drawn(random);
    db.patch(key.to_be_bytes(), offset, bytes)?
        .then_some(())
        .ok_or_else(|| Error::failed("a record is missing"))
}

/// Why a cell that needs this program is skipped, if it is.
pub fn lacks(program: &str) -> Option<Outcome> {
    let is_missing = std::process::Command::new(program).arg("--version").output().is_err();
    is_missing.then(|| Outcome::Skipped(format!("{program} is not on the path")))
}

impl Instrument for Bench {
    fn prepare(&mut self, _: &[Cell], _: &Results, machine: &mut Fields) -> Result<()> {
        self.ready = Some([Scratch::at(&self.places[0])?, Scratch::at(&self.places[1])?]);
        machine.insert("medium".into(), self.memory().room.medium.to_string().into());
        Ok(())
    }

    fn measure(&mut self, cell: &Cell, _: &Progress) -> Result<Outcome> {
        let (scheme, duration) =
            (cell.text("scheme"), Duration::from_millis(cell.count("millis").unwrap_or(0)));
        let count = |key| cell.count(key).unwrap_or(1);
        let measured = match &*cell.experiment {
            "ycsb" => self.ycsb(scheme, &preset(cell, 1)),
            "commit" => self.commit(duration),
            "redis" if cell.text("system") == "nvstore" => self.updates(count("clients"), duration),
            "redis" => match lacks(redis::PROGRAM) {
                Some(skipped) => return Ok(skipped),
                None => redis::updates(self.memory(), count("clients"), duration),
            },
            "recovery" => return recovery::measure(self, cell.text("case"), count("mib") << 20),
            _ if scheme == "sync-disk" && self.disk().room.medium != Medium::Disk => {
                return Ok(Outcome::Skipped("the --out directory is not on a disk".into()));
            }
            _ => self.sync(scheme, cell.count("bytes").unwrap_or(PAGE), count("threads"), duration),
        };
        measured.map(Outcome::Measured)
    }
}
