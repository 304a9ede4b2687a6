//! Clusters on a seeded simulated network, with crashes, lost directories, failing disks,
//! partitions, delay and an operator who promotes at random.
//!
//! `NVSTORE_SCHEDULES=10000` runs more of them, and `NVSTORE_SEED=N` replays one and prints it.

mod history;
mod schedule;
mod workload;

use schedule::Schedule;

#[test]
fn no_schedule_loses_a_confirmed_commit_or_shows_part_of_one() {
    let is_verbose = std::env::var_os("NVSTORE_SEED").is_some();
    let [commits, reads, failovers, forced] =
        nvstore_net::sim::explore(100, |seed| Schedule::new(seed, is_verbose).run());
    println!("{commits} commits, {reads} reads, {failovers} failovers, {forced} of them forced");
    assert!(is_verbose || commits > 1000 && reads > 1000 && failovers > 50);
}
