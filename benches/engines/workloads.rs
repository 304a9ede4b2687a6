//! The YCSB mixes and recovery, on the engines themselves and with the driver's own operations.

use crate::{RECORDS, common};
use criterion::{Criterion, SamplingMode, Throughput};
use nvstore::ENGINES;
use nvstore_engine_core::{Config, Engine, EngineSpec};
use nvstore_ycsb::{Contents, GroupCommit, RecordId, Share, Skew, Workload};
use std::time::{Duration, Instant};
use tempfile::TempDir;

/// Operations between one crash and the next.
const OPS_BEFORE_CRASH: u64 = 1000;

struct Store {
    engine: Box<dyn Engine>,
    contents: Contents,
    seed: u64,
    folder: TempDir,
}

impl Store {
    fn load(spec: &EngineSpec, workload: &Workload) -> Self {
        let folder = common::folder();
        let mut engine = open(spec, &folder);
        let mut contents = Contents::empty(workload.schema, Share::WHOLE).unwrap();
        contents.load(RECORDS).unwrap().play(&mut GroupCommit::new(engine.as_mut(), 64)).unwrap();
        Self { engine, contents, seed: 0, folder }
    }

    fn play(&mut self, workload: &Workload, ops: u64) -> Duration {
        self.seed += 1;
        let script = self.contents.generate(workload, ops, self.seed).unwrap();
        script.play(&mut GroupCommit::new(self.engine.as_mut(), 1)).unwrap().elapsed()
    }
}

fn open(spec: &EngineSpec, folder: &TempDir) -> Box<dyn Engine> {
    (spec.open)(&common::storage(folder), &Config::default()).unwrap()
}

pub fn mixes(criterion: &mut Criterion) {
    for name in Workload::NAMES {
        let workload = Workload::named(name, Skew::Low).unwrap();
        let mut group = criterion.benchmark_group(format!("ycsb-{name}"));
        group.throughput(Throughput::Elements(1));
        for spec in &ENGINES {
            let mut store = None;
            group.bench_function(spec.name, |bencher| {
                let store = store.get_or_insert_with(|| Store::load(spec, &workload));
                bencher.iter_custom(|ops| store.play(&workload, ops));
            });
        }
    }
}

/// From opening to the first read, after an engine was dropped unclosed, which writes nothing.
pub fn recovery(criterion: &mut Criterion) {
    let workload = Workload::named("balanced", Skew::Low).unwrap();
    let mut key = Vec::new();
    workload.schema.key(RecordId(0), &mut key);
    let mut group = criterion.benchmark_group("recovery");
    group.sampling_mode(SamplingMode::Flat);
    for spec in &ENGINES {
        // A fresh store each time, so that every recovery has the same work to do.
        let crash_and_recover = |_| {
            let mut store = Store::load(spec, &workload);
            store.play(&workload, OPS_BEFORE_CRASH);
            drop(store.engine);
            let start = Instant::now();
            let engine = open(spec, &store.folder);
            assert!(engine.get(&key, &mut Vec::new()).unwrap());
            start.elapsed()
        };
        group.bench_function(spec.name, |bencher| {
            bencher.iter_custom(|crashes| (0..crashes).map(crash_and_recover).sum());
        });
    }
}
