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
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let seeds = match number("NVSTORE_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..number("NVSTORE_SCHEDULES").unwrap_or(100),
    };
    let is_verbose = seeds.clone().count() == 1;
    let run_half = |half| {
        let run = |seed| {
            Schedule::new(seed, is_verbose)
                .run()
                .unwrap_or_else(|cause| panic!("seed {seed}: {cause}"))
        };
        Vec::from_iter(seeds.clone().filter(|seed| seed % 2 == half).map(run))
    };
    let tallies = std::thread::scope(|scope| {
        [0, 1]
            .map(|half| scope.spawn(move || run_half(half)))
            .map(|thread| thread.join().unwrap())
            .concat()
    });
    let [confirmed, reads, failovers, forced] =
        [0, 1, 2, 3].map(|field| tallies.iter().map(|tally| tally[field]).sum::<u64>());
    let count = tallies.len() as u64;
    println!(
        "{count} schedules: {confirmed} commits, {reads} reads, {failovers} failovers, {forced} of them forced"
    );
    assert!(is_verbose || confirmed > 10 * count && reads > 10 * count && failovers > count / 2);
}
