//! Generated operations have the shares that their workload describes.

use nvstore_ycsb::{
    Contents, Kind, Lengths, Mix, Op, RecordId, Requests, Schema, Script, Share, Skew, Workload,
};
use std::collections::BTreeMap;

fn preset(name: &str) -> Workload {
    Workload::named(name, Skew::Low).unwrap()
}

fn generate(workload: &Workload, share: Share, records: u64, ops: u64, seed: u64) -> Script {
    let mut contents = Contents::empty(workload.schema, share).unwrap();
    contents.load(records).unwrap();
    contents.generate(workload, ops, seed).unwrap()
}

fn share_of(script: &Script, wanted: impl Fn(Op) -> bool) -> f64 {
    script.ops().iter().filter(|op| wanted(**op)).count() as f64 / script.ops().len() as f64
}

#[track_caller]
fn assert_near(found: f64, expected: f64) {
    assert!((found - expected).abs() < 0.005, "{found} is not near {expected}");
}

/// The figures are those of YCSB 0.17.0 for 400,000 reads of 1,000 records.
#[test]
fn distributions_match_the_reference_client() {
    let exponential = Requests::Exponential { percentile: 95.0, fraction: 0.857_142_857_1 };
    let hotspot = Requests::Hotspot { data_fraction: 0.2, operation_fraction: 0.8 };
    for (requests, hottest, shares) in [
        (Requests::Zipfian, Some("user1573987489603120213"), [0.038, 0.126, 0.401]),
        (Requests::Latest, Some("user2071219101098386137"), [0.129, 0.398, 0.787]),
        (hotspot, None, [0.004, 0.042, 0.800]),
        (exponential, None, [0.004, 0.036, 0.519]),
        (Requests::Uniform, None, [0.001, 0.011, 0.214]),
    ] {
        let script =
            generate(&Workload { requests, ..preset("c") }, Share::WHOLE, 1000, 400_000, 1);
        let mut hits = BTreeMap::<RecordId, u32>::new();
        script.ops().iter().for_each(|op| *hits.entry(op.record()).or_default() += 1);
        let mut ranked = Vec::from_iter(hits);
        ranked.sort_by_key(|&(_, hits)| std::cmp::Reverse(hits));
        for (top, share) in [1, 10, 200].into_iter().zip(shares) {
            assert_near(ranked[..top].iter().map(|hit| f64::from(hit.1)).sum::<f64>() / 4e5, share);
        }
        if let Some(hottest) = hottest {
            let mut key = Vec::new();
            Schema::YCSB.key(ranked[0].0, &mut key);
            assert_eq!(key, hottest.as_bytes());
        }
    }
}

#[test]
fn presets_have_their_mixes() {
    let shares = [
        [1.0, 0.0, 0.0, 0.0, 0.0],
        [0.9, 0.1, 0.0, 0.0, 0.0],
        [0.5, 0.5, 0.0, 0.0, 0.0],
        [0.1, 0.9, 0.0, 0.0, 0.0],
        [0.5, 0.5, 0.0, 0.0, 0.0],
        [0.95, 0.05, 0.0, 0.0, 0.0],
        [1.0, 0.0, 0.0, 0.0, 0.0],
        [0.95, 0.0, 0.05, 0.0, 0.0],
        [0.0, 0.0, 0.05, 0.95, 0.0],
        [0.5, 0.0, 0.0, 0.0, 0.5],
    ];
    for (name, shares) in Workload::NAMES.into_iter().zip(shares) {
        let script = generate(&preset(name), Share::WHOLE, 5000, 100_000, 1);
        for (kind, share) in Kind::ALL.into_iter().zip(shares) {
            assert_near(share_of(&script, |op| op.kind() == kind), share);
        }
    }
}

#[test]
fn skews_concentrate_requests() {
    for (skew, hot_records, share) in [(Skew::Low, 200, 0.5), (Skew::High, 100, 0.9)] {
        let workload = Workload::named("balanced", skew).unwrap();
        let script = generate(&workload, Share::WHOLE, 1000, 100_000, 1);
        assert_near(share_of(&script, |op| op.record().0 < hot_records), share);
        assert_eq!(workload.skew(), Some(skew));
    }
}

#[test]
fn scan_lengths_cover_their_range() {
    let lengths = |zipfian| {
        let (mix, scan_lengths) =
            (Mix { scan: 1.0, ..Mix::default() }, Lengths { min: 3, max: 6, zipfian });
        let workload = Workload { mix, scan_lengths, ..preset("e") };
        let script = generate(&workload, Share::WHOLE, 10, 100_000, 1);
        [3, 4, 5, 6].map(|length| share_of(&script, |op| op == Op::Scan(op.record(), length)))
    };
    lengths(false).into_iter().for_each(|share| assert_near(share, 0.25));
    assert_near(lengths(true).iter().sum(), 1.0);
    assert_near(lengths(true)[0], 1.0 / (1..=4).map(|n| f64::from(n).powf(-0.99)).sum::<f64>());
}

#[test]
fn a_seed_fixes_the_operations_and_partitions_keep_to_their_records() {
    let script = |index, seed| generate(&preset("d"), Share { index, count: 3 }, 50, 1000, seed);
    assert_eq!(script(1, 7), script(1, 7));
    assert_ne!(script(1, 7), script(1, 8));
    for index in 0..3 {
        assert!(script(index, 7).ops().iter().all(|op| op.record().0 % 3 == index));
    }
    assert_eq!([0, 1, 2].map(|index| Share { index, count: 3 }.of(10)), [4, 3, 3]);
}

#[test]
fn impossible_workloads_are_refused_by_name() {
    let base = || preset("a");
    let hotspot = Requests::Hotspot { data_fraction: f64::NAN, operation_fraction: 0.5 };
    for (workload, cause) in [
        (Workload { mix: Mix::default(), ..base() }, "every weight is zero"),
        (Workload { mix: Mix { read: -1.0, ..base().mix }, ..base() }, "weight is -1"),
        (Workload { requests: hotspot, ..base() }, "hot share of the data is NaN"),
        (Workload { scan_lengths: Lengths::constant(0), ..base() }, "scan length is 0"),
        (Workload { schema: Schema { fields: 0, ..Schema::YCSB }, ..base() }, "field count is 0"),
    ] {
        let message = workload.validate().unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}
