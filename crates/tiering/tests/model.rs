//! The regression tree, on the paper's example and on the simulated devices.

use nvstore_tiering::sim::{Dram, Kind, measure};
use nvstore_tiering::{Features, Model, Sample};

#[test]
fn on_the_papers_table_3_the_root_splits_on_free_space() {
    let rows = [
        (0.25, 1.0, 0.1, 65.0),
        (0.25, 2.0, 0.6, 40.0),
        (0.5, 1.0, 0.6, 42.0),
        (0.5, 2.0, 0.1, 85.0),
        (0.75, 1.0, 0.6, 32.0),
        (0.75, 2.0, 0.1, 80.0),
    ];
    let samples = rows.map(|(write_ratio, size, free_space, latency_us)| {
        let (outstanding, write_randomness, read_randomness) = (1.0, 0.0, 0.0);
        let features = Features {
            write_ratio,
            outstanding,
            size,
            write_randomness,
            read_randomness,
            free_space,
        };
        Sample { features, latency_us }
    });
    assert_eq!(Model::train(&samples).unwrap().root(), Some("free_space"));
    assert!(Model::train(&samples[..1]).is_err());
}

#[test]
fn held_out_workloads_are_predicted_within_a_tenth_and_contention_is_what_is_left() {
    let quiet = Dram::default();
    let model = Model::train(&measure(Kind::Nvdimm, quiet, 1000, 0)).unwrap();
    let held_out = measure(Kind::Nvdimm, quiet, 100, 1);
    assert!(model.error(&held_out) < 0.1, "{}", model.error(&held_out));

    let excess = |it: &Sample| it.latency_us / model.latency_us(&it.features);
    let contended = measure(Kind::Nvdimm, Dram::PROGRAMS[0].1, 100, 1);
    let [with, without] = [contended, held_out].map(|all| all.iter().map(excess).sum::<f64>());
    assert!(with > 1.05 * without, "{with} against {without}");
}
