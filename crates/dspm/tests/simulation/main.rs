//! Clusters on a seeded simulated network, with crashes, lost memory, partitions and delay, while
//! every node commits, evicts and migrates.
//!
//! `NVSTORE_SCHEDULES=10000` runs more of them, and `NVSTORE_SEED=N` replays one.

mod history;
mod schedule;
mod workload;

#[test]
fn no_schedule_loses_an_acknowledged_commit_shows_part_of_one_or_ends_below_the_degree() {
    let [commits, reads, views, wipes, migrations, evictions] =
        nvstore_net::sim::explore(60, schedule::run);
    println!(
        "{commits} commits, {reads} reads, {views} views, {wipes} wipes; in the nodes' last lives, \
         {migrations} migrations and {evictions} evictions"
    );
    assert!([commits, reads, views, wipes, migrations, evictions].iter().all(|&count| count > 0));
}

#[test]
fn a_wiped_node_that_dies_between_its_refill_and_the_new_view_still_reports_its_pages() {
    schedule::run(5583).unwrap();
}
