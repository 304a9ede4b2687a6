//! The three-level cache and the banked memory.

use nvstore_emulator::{Banks, LINE, Level, Levels, Reach, Spill};

/// One set each, of 1, 2 and 4 ways.
fn levels() -> Levels {
    let level = |ways, cycles| Level { bytes: ways * LINE, ways, cycles };
    Levels::new([level(1, 1), level(2, 8), level(4, 21)]).unwrap()
}

fn spills(levels: &mut Levels) -> Vec<Spill> {
    std::iter::from_fn(|| levels.next_spill()).collect()
}

#[test]
fn an_access_pays_for_each_level_that_it_asks() {
    let mut levels = levels();
    let costs = [1, 1, 2, 1, 3, 2].map(|line| levels.access(line, false));
    let expected = [(30, true), (1, false), (30, true), (9, false), (30, true), (30, false)];
    assert_eq!(costs, expected.map(|(cycles, is_miss)| Reach { cycles, is_miss }));
    assert_eq!(spills(&mut levels), []);
}

#[test]
fn a_dirty_line_leaves_once_unless_it_is_cleaned_or_forgotten() {
    let after = |act: fn(&mut Levels, u64)| {
        let mut levels = levels();
        levels.access(1, true);
        act(&mut levels, 1);
        (2..20).for_each(|line| _ = levels.access(line, false));
        spills(&mut levels)
    };
    let all_the_way = [Spill::IntoLast(1), Spill::OutOfLast(1)];
    assert_eq!(after(|_, _| {}), all_the_way);
    assert_eq!(after(Levels::push_to_last), all_the_way);
    assert_eq!(after(Levels::clean), []);
    assert_eq!(after(Levels::forget), []);
}

#[test]
fn a_cache_needs_whole_sets() {
    for (bytes, ways) in [(0, 1), (64, 0), (100, 1), (192, 1), (1 << 40, 1), (64, usize::MAX)] {
        let error = Levels::new([Level { bytes, ways, cycles: 1 }; 3]).err().unwrap();
        assert!(error.to_string().contains("power of two of sets"), "{error}");
    }
}

#[test]
fn banks_overlap_and_each_queues() {
    let mut banks = Banks::new(2.try_into().unwrap(), 100);
    let done = [(0, 0), (1, 10), (2, 20), (3, 500)].map(|(line, now)| banks.access(line, now));
    assert_eq!(done, [100, 110, 200, 600]);
}
