//! Times nvstore beside other embedded stores, on the same operations at the same durability.
//!
//! In each round every store loads a fresh copy of the data, does each kind of work, and is
//! verified. The stores take turns, and a different one starts each round, so that a machine's
//! drift falls on all alike.

mod report;
mod stores;
mod work;

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum, value_parser};
use nvstore::EngineKind;
use nvstore_ycsb::{KeyOrder, Schema};
use signal_hook::consts::{SIGINT, SIGTERM};
use std::path::PathBuf;
use stores::Contender;
use tempfile::TempDir;
use work::{INTERRUPTED, Work};

/// Times nvstore beside other embedded stores. Every write is its own durable transaction.
#[derive(Parser)]
struct Args {
    /// nvstore engines
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "nvm-inp")]
    engine: Vec<EngineKind>,
    /// Records, each with a value of 1,000 bytes
    #[arg(long, default_value_t = 1_000_000, value_parser = value_parser!(u64).range(1..))]
    records: u64,
    /// Operations of each kind of work; scans are a twentieth as many
    #[arg(long, default_value_t = 1_000_000, value_parser = value_parser!(u64).range(1..))]
    ops: u64,
    /// Times that each store is measured
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u16).range(1..))]
    rounds: u16,
    /// The keys, and so the order of the load
    #[arg(long, value_enum, default_value = "sequential")]
    keys: Keys,
    /// Chooses the operations
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Where to put a scratch folder
    #[arg(long, default_value = "/dev/shm")]
    dir: PathBuf,
}

#[derive(Clone, Copy, ValueEnum)]
enum Keys {
    /// 8 bytes, ascending
    Sequential,
    /// 8 bytes, in no order
    Random,
    /// `user` and about 19 digits, in no order
    Ycsb,
}

fn main() -> Result<()> {
    let args = Args::parse();
    ensure!(!cfg!(debug_assertions), "a debug build would favour the peers; use --release");
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, INTERRUPTED.clone())?;
    }
    let medium = nvstore_emulator::room(&args.dir)?.medium;
    let schema = match args.keys {
        Keys::Sequential => Schema::PAPER,
        Keys::Random => Schema { key_order: KeyOrder::Hashed, ..Schema::PAPER },
        Keys::Ycsb => Schema::YCSB,
    };
    let work = Work::generate(schema, args.records, args.ops, args.seed)?;
    let contenders = Contender::all(&args.engine);

    let mut rounds = vec![Vec::new(); contenders.len()];
    for round in 0..usize::from(args.rounds) {
        for turn in (0..contenders.len()).map(|turn| (turn + round) % contenders.len()) {
            let contender = &contenders[turn];
            eprintln!("round {} of {}: {}", round + 1, args.rounds, contender.name);
            let folder = TempDir::with_prefix_in("nvstore-peers-", &args.dir)?;
            let figures = (contender.measure)(&work, folder.path());
            rounds[turn].push(figures.with_context(|| contender.name.clone())?);
        }
    }
    println!(
        "{} records, {} operations, {} rounds on {medium}, where a commit survives {}\n",
        args.records,
        args.ops,
        args.rounds,
        medium.survives()
    );
    println!("{}", report::render(&work, &contenders, &rounds));
    Ok(())
}
