//! `nvstore dspm ycsb`: every node plays a workload on one shared store.

use super::Member;
use crate::ycsb::{Preset, report};
use crate::{Error, Result, output};
use clap::value_parser;
use nvstore_dspm::apps::KeyValue;
use nvstore_dspm::{Node, Shape};
use nvstore_ycsb::{self as ycsb, Tally, Target};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// For the slowest node's load or run.
const PATIENCE: Duration = Duration::from_secs(3600);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    member: Member,
    /// a, b, c, d or f, or one of bench's mixes
    #[arg(long, default_value = "a")]
    workload: String,
    /// Records of 1 KB, which the first node loads
    #[arg(long, default_value_t = 10_000, value_parser = value_parser!(u64).range(1..=50_000_000))]
    records: u64,
    /// Operations on each node
    #[arg(long, default_value_t = 100_000, value_parser = value_parser!(u64).range(1..=100_000_000))]
    ops: u64,
    /// The nodes that hold each page [default: 2]
    #[arg(long)]
    degree: Option<u8>,
    /// Each node adds its place in the list
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

#[derive(Clone)]
struct Table(Arc<Mutex<KeyValue>>);

pub fn run(args: &Args) -> Result<()> {
    let preset = Preset {
        workload: args.workload.clone(),
        records: args.records,
        ops: args.ops,
        threads: 1,
        seed: args.seed,
    };
    if preset.workload()?.mix.scan > 0.0 {
        return Err(Error::usage("the shared store is a hash table, and has no scans"));
    }
    let node = args.member.start(&args.member.config()?)?;
    output::note("waiting for every node to start, with the same workload and records");
    play(
        &node,
        &preset,
        args.degree,
        || {},
        |tally| {
            output::emit(&report::lines(tally, &[95.0, 99.0]))?;
            output::note(
                "serving pages until every node has finished; if one has died, press Ctrl-C",
            );
            Ok(())
        },
    )?;
    // The first node keeps the barrier, whose last answers may still be on their way.
    std::thread::sleep(node.config().failure_timeout / 10);
    Ok(())
}

/// Returns when all nodes have finished. `begin` is called between the load and the run, and `end`
/// when this node has done its own part.
pub fn play(
    node: &Node,
    preset: &Preset,
    degree: Option<u8>,
    begin: impl FnOnce(),
    end: impl FnOnce(&Tally) -> Result<()>,
) -> Result<Tally> {
    let workload = preset.workload()?;
    let records = preset.records + workload.mix.expected_inserts(preset.ops) * 2;
    let size = KeyValue::size_for(records * workload.schema.max_record_bytes());
    let mut shape = Shape::new(size);
    (shape.degree, shape.chunk_size) =
        (degree, (size / 64).next_power_of_two().clamp(64 << 10, 64 << 20));
    let name = format!("ycsb-{}-{records}", workload.name);
    node.barrier(&name, 0, node.config().patience * 6)?;
    node.create(&name, shape)?;
    let table = Table(Arc::new(Mutex::new(KeyValue::new(node.open(&name)?)?)));
    (node.index() == 0).then(|| preset.load(&table)).transpose()?;
    node.barrier(&name, 1, PATIENCE)?;
    begin();
    let tally = Preset { seed: preset.seed.wrapping_add(node.index() as u64), ..preset.clone() }
        .run(&table)?;
    end(&tally)?;
    Ok(node.barrier(&name, 2, PATIENCE).map(|()| tally)?)
}

impl Table {
    fn call<T>(
        &self,
        call: impl FnOnce(&mut KeyValue) -> nvstore_dspm::Result<T>,
    ) -> ycsb::Result<T> {
        call(&mut nvstore_net::lock(&self.0)).map_err(ycsb::Error::foreign)
    }
}

impl Target for Table {
    fn get(&mut self, key: &[u8], value: &mut Vec<u8>) -> ycsb::Result<bool> {
        self.call(|table| table.get(key, value))
    }

    fn put(&mut self, key: &[u8], value: &[u8]) -> ycsb::Result<()> {
        self.call(|table| table.put(key, value))
    }

    fn patch(&mut self, key: &[u8], offset: usize, bytes: &[u8]) -> ycsb::Result<bool> {
        self.call(|table| table.patch(key, offset, bytes))
    }

    fn scan(&mut self, _: &[u8], _: usize, _: impl FnMut(&[u8], &[u8])) -> ycsb::Result<()> {
        Err(ycsb::Error::Skipped("scans"))
    }
}
