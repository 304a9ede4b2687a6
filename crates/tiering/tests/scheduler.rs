//! What holds of every schedule, under each set of policies.

use nvstore_tiering::sim::{Chips, Nanos, Origin, PATIENCE, Policies, Program, Scheduler};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const CHIPS: u64 = 4;

/// Each write that was carried out, with its start and end.
#[derive(Default)]
struct Log(Vec<(Program, Nanos, Nanos)>);

impl Chips for Log {
    fn program(&mut self, write: Program, start: Nanos) -> Nanos {
        // Garbage collection makes some take longer.
        let end = start + 650_000 * (1 + write.arrived % 3);
        self.0.push((write, start, end));
        end
    }
}

/// A pause, and then a barrier or a write of a page.
fn steps() -> impl Strategy<Value = Vec<(Nanos, Option<(u64, bool)>)>> {
    let write = prop::option::weighted(0.85, (0..6 * CHIPS, any::<bool>()));
    prop::collection::vec((1..400_000 as Nanos, write), 1..200)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn barriers_hold_and_no_migrated_write_starves_or_overwrites_a_newer_one(
        steps in steps(),
        ignores_barriers: bool,
        gives_way: bool,
    ) {
        let mut scheduler = Scheduler::new(CHIPS as usize, Policies { ignores_barriers, gives_way });
        let (mut log, mut now, mut writes, mut barriers) = (Log::default(), 0, Vec::new(), Vec::new());
        for (pause, step) in steps {
            now += pause;
            if let Some((page, is_migrated)) = step {
                let origin = if is_migrated { Origin::Migrated } else { Origin::Persistent };
                writes.push(Program { page, origin, arrived: now });
                scheduler.submit(writes[writes.len() - 1], &mut log);
            } else {
                barriers.push(now);
                scheduler.barrier(&mut log);
            }
        }
        scheduler.drain(&mut log);

        let epoch = |write: Program| barriers.partition_point(|&at| at < write.arrived);
        for &(old, old_start, old_end) in &log.0 {
            prop_assert!(old_start >= old.arrived);
            for &(new, new_start, new_end) in log.0.iter().filter(|it| it.0.arrived > old.arrived) {
                let (is_in_order, shares_chip) = (old_end <= new_start, old.page % CHIPS == new.page % CHIPS);
                let both_persist = [old.origin, new.origin] == [Origin::Persistent; 2];
                prop_assert!(is_in_order || !both_persist || epoch(old) == epoch(new), "a barrier was crossed");
                prop_assert!(is_in_order || old.page != new.page, "a newer write was overwritten");
                prop_assert!(is_in_order || !shares_chip || new.arrived < old.arrived + PATIENCE, "starved");
                prop_assert!(is_in_order || !shares_chip || new_end <= old_start, "two at once");
            }
        }
        for write in &writes {
            let replaces = |new: &Program| new.page == write.page && new.arrived > write.arrived;
            let may_be_dropped = write.origin == Origin::Migrated && writes.iter().any(replaces);
            let done = log.0.iter().filter(|it| it.0 == *write).count();
            prop_assert!(done == 1 || done == 0 && may_be_dropped);
        }
    }
}

#[test]
fn each_policy_does_what_it_is_for() {
    let starts = |policies| {
        let (mut scheduler, mut log) = (Scheduler::new(CHIPS as usize, policies), Log::default());
        let write = |page, origin| Program { page, origin, arrived: 0 };
        scheduler.submit(write(0, Origin::Persistent), &mut log);
        scheduler.barrier(&mut log);
        scheduler.submit(write(1, Origin::Migrated), &mut log);
        scheduler.submit(write(4, Origin::Migrated), &mut log);
        scheduler.submit(write(8, Origin::Persistent), &mut log);
        scheduler.drain(&mut log);
        [1, 8].map(|page| log.0.iter().find(|it| it.0.page == page).unwrap().1 / 650_000)
    };
    assert_eq!(starts(Policies::default()), [1, 2]);
    assert_eq!(starts(Policies { ignores_barriers: true, gives_way: false }), [0, 2]);
    assert_eq!(starts(Policies { ignores_barriers: false, gives_way: true }), [1, 1]);
    assert_eq!(starts(Policies { ignores_barriers: true, gives_way: true }), [0, 1]);
}
