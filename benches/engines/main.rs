//! Each operation, YCSB mix and recovery on each engine, over 10,000 records of 1 KB.

#[path = "../common/mod.rs"]
mod common;
mod operations;
mod workloads;

const RECORDS: u64 = 10_000;

fn main() {
    let mut criterion = common::brief().configure_from_args();
    operations::each(&mut criterion);
    workloads::mixes(&mut criterion);
    workloads::recovery(&mut criterion);
    criterion.final_summary();
}
