//! Cuts the power anywhere, with any subset of the unordered writes, and recovers.

use nvstore_emulator::{LINE, Level};
use nvstore_loc::{Counters, Error, Hardware, Image, Machine, Protocol, Rule};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus as Random;

const DATA: usize = 48 * LINE;

/// More than twice round the ids.
const TRANSACTIONS: usize = 600;

/// Blocks in a last level where versions overflow all the time, and in one where they stay dirty
/// until the head passes them.
const LAST_LEVELS: [usize; 2] = [16, 128];

fn tiny(protocol: Protocol, degree: usize, log_kib: usize, last_level: usize) -> Hardware {
    let level = |blocks: usize, ways| Level { bytes: blocks * LINE, ways, cycles: 1 };
    let levels = [level(2, 2), level(4, 2), level(last_level, 4)];
    Hardware { degree, levels, log_bytes: log_kib << 10, ..Hardware::paper(protocol) }
}

/// A run of random transactions, and what each crash of it may leave.
struct History {
    machine: Machine,
    /// The data after each number of commits.
    states: Vec<Vec<u8>>,
    /// The journal's length when each commit was asked for, and when each was reported durable.
    asked: Vec<usize>,
    reported: Vec<usize>,
    can_abort: bool,
}

impl History {
    fn of(image: Image, can_abort: bool, random: &mut Random) -> Self {
        let states = vec![image.clone().recover().data().to_vec()];
        let (machine, (asked, reported)) = (Machine::boot_with_journal(image), Default::default());
        let mut history = Self { machine, states, asked, reported, can_abort };
        // Some runs have no aborts, so that the longest windows fill.
        let upsets = [0.0, 0.02, 0.3][random.random_range(0..3)];
        // Some seldom leave a few hot blocks, so that others stay dirty until the head passes them.
        let wide = if random.random() { 0.5 } else { 0.05 };
        for _ in 0..TRANSACTIONS {
            history.transact(upsets, wide, random);
            if random.random_bool(upsets / 4.0) {
                history.machine.flush().unwrap();
            }
            history.reported.resize(history.machine.durable() as usize, history.now());
        }
        history
    }

    fn now(&self) -> usize {
        self.machine.journal().unwrap().now()
    }

    fn transact(&mut self, aborts: f64, wide: f64, random: &mut Random) {
        let mut data = self.states.last().unwrap().clone();
        let accesses = if random.random_bool(0.1) { 40 } else { random.random_range(0..6) };
        let span = if random.random_bool(wide) { DATA } else { 5 * LINE };
        self.machine.begin().unwrap();
        for _ in 0..accesses {
            let len = random.random_range(1..2 * LINE);
            let offset = random.random_range(0..=span - len);
            let (expected, mut loaded) = (&mut data[offset..][..len], [0; 2 * LINE]);
            if random.random() {
                self.machine.load(offset as u64, &mut loaded[..len]).unwrap();
                assert_eq!(&loaded[..len], expected, "a load saw the wrong version");
                continue;
            }
            random.fill(expected);
            match self.machine.store(offset as u64, expected) {
                Err(Error::TransactionTooLarge { .. }) => return,
                outcome => outcome.unwrap(),
            }
        }
        if self.can_abort && random.random_bool(aborts) {
            return self.machine.abort().unwrap();
        }
        self.asked.push(self.now());
        self.machine.commit().unwrap();
        self.states.push(data);
    }

    /// The image after a crash, if it recovers to a prefix with every commit reported durable.
    fn crash(&self, point: usize, broken: Option<Rule>, random: &mut Random) -> Option<Image> {
        let odds = [0.1, 0.5, 0.8, 0.95][random.random_range(0..4)];
        let image = self.machine.journal()?.crash(point, broken, || random.random_bool(odds));
        let [least, most] =
            [&self.reported, &self.asked].map(|at| at.partition_point(|&at| at <= point));
        let recovered = image.clone().recover();
        self.states[least..=most].iter().any(|state| state == recovered.data()).then_some(image)
    }
}

fn fresh(hardware: Hardware, random: &mut Random) -> History {
    let image = Image::new(hardware, &[7; DATA]).unwrap();
    History::of(image, hardware.protocol != Protocol::Baseline, random)
}

/// Each case lives twice: the second life boots what a crash left of the first.
fn always_recovers(protocol: Protocol) {
    let config =
        Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() };
    let config = Config { cases: config.cases / 8, ..config };
    let degrees = prop_oneof![1..=8usize, Just(16), 9..=128usize, Just(128)];
    let cases = (degrees, select(&[16usize, 256]), select(&LAST_LEVELS), any::<u64>());
    let outcome = TestRunner::new(config).run(&cases, |(degree, log_kib, last_level, seed)| {
        let random = &mut Random::seed_from_u64(seed);
        let mut history = fresh(tiny(protocol, degree, log_kib, last_level), random);
        for life in 0..2 {
            let mut last = None;
            for crash in 0..60 {
                // The first steps are those of recovery itself.
                let end = if crash < 8 { history.asked[0] } else { history.now() };
                let point = random.random_range(0..=end);
                last = history.crash(point, None, random);
                prop_assert!(last.is_some(), "life {life}, crash after {point} steps");
            }
            if life == 0 {
                history = History::of(last.unwrap(), true, random);
            }
        }
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn s_wal_recovers_a_prefix() {
    always_recovers(Protocol::SWal);
}

#[test]
fn h_wal_recovers_a_prefix() {
    always_recovers(Protocol::HWal);
}

#[test]
fn ec_wal_recovers_a_prefix() {
    always_recovers(Protocol::EcWal);
}

#[test]
fn loc_wal_recovers_a_prefix() {
    always_recovers(Protocol::LocWal);
}

#[test]
fn kiln_recovers_a_prefix() {
    always_recovers(Protocol::Kiln);
}

#[test]
fn loc_kiln_recovers_a_prefix() {
    always_recovers(Protocol::LocKiln);
}

#[test]
fn these_runs_reach_every_mechanism() {
    for protocol in [Protocol::LocWal, Protocol::LocKiln] {
        let mut history = fresh(tiny(protocol, 8, 16, 16), &mut Random::seed_from_u64(1));
        let Counters { coalesced, overflows, pairs, log_writes, transactions, .. } =
            history.machine.take_counters();
        assert!(coalesced > 0 && overflows > 0 && pairs > 0, "{protocol}");
        assert!(log_writes > (16 << 10) / LINE as u64, "the log of {protocol} did not wrap");
        assert!((257..TRANSACTIONS as u64).contains(&transactions), "no wrap, or no abort");
    }
}

fn is_caught(protocol: Protocol, broken: Option<Rule>) -> bool {
    (0..40).any(|seed| {
        let random = &mut Random::seed_from_u64(seed);
        let history = fresh(tiny(protocol, 4, 16, LAST_LEVELS[seed as usize % 2]), random);
        (0..500).any(|_| {
            history.crash(random.random_range(0..=history.now()), broken, random).is_none()
        })
    })
}

#[test]
fn the_baseline_is_caught() {
    assert!(is_caught(Protocol::Baseline, None));
}

#[test]
fn a_broken_rule_is_caught() {
    use Protocol::*;
    let needs: [(Rule, &[Protocol]); 4] = [
        (Rule::DataBeforeMetadata, &[EcWal, LocWal, LocKiln]),
        (Rule::BlocksBeforeRecord, &[SWal, HWal, Kiln]),
        (Rule::WindowBeforeReport, &Protocol::ALL[1..]),
        (Rule::HomesBeforeHead, &Protocol::ALL[1..]),
    ];
    for (rule, protocols) in needs {
        for &protocol in protocols {
            assert!(is_caught(protocol, Some(rule)), "{protocol} survives without {rule:?}");
        }
    }
}

/// The rule matters when recovery has moved the head a lap, and new groups follow at once.
#[test]
fn a_head_that_comes_late_is_caught() {
    for protocol in [Protocol::SWal, Protocol::HWal, Protocol::EcWal, Protocol::LocWal] {
        let caught = (0..40).any(|seed| {
            let random = &mut Random::seed_from_u64(seed);
            let image = fresh(tiny(protocol, 4, 16, LAST_LEVELS[seed as usize % 2]), random)
                .machine
                .cut_power();
            let history = History::of(image, true, random);
            let mut points = (0..history.reported[8]).flat_map(|point| [point; 4]);
            points.any(|point| history.crash(point, Some(Rule::HeadBeforeReuse), random).is_none())
        });
        assert!(caught, "{protocol}");
    }
}
