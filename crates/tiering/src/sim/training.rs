//! Measures a simulated device under seeded workloads, to train or to test a model.

use super::device::Device;
use super::{Dram, Kind, Nanos, Origin, SECOND, Support};
use crate::workload::Pattern;
use crate::{Meter, Sample};
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

const WARMING: usize = 600;
const COUNTED: usize = 1500;

/// Runs `count` workloads, each alone on a fresh device. Other seeds give other workloads.
pub fn measure(kind: Kind, dram: Dram, count: usize, seed: u64) -> Vec<Sample> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    Vec::from_iter((0..count).map(|_| sample(kind, dram, &mut random)))
}

fn sample(kind: Kind, dram: Dram, random: &mut Xoshiro256PlusPlus) -> Sample {
    let free_space = random.random_range(0.05..0.95);
    let used = (kind.capacity() as f64 * (1.0 - free_space)) as u64;
    let pattern = Pattern {
        write_ratio: random.random_range(0.05..0.95),
        depth: random.random_range(0.0f64..4.0).exp2().round() as usize,
        size: random.random_range(0.0f64..4.0).exp2().round() as u64,
        write_randomness: random.random_range(0.05..1.0),
        read_randomness: random.random_range(0.05..1.0),
        think: 0,
    };
    let mut device = Device::new(kind, used, Support::default(), (dram, random.random()));
    let mut ready = BinaryHeap::from(vec![Reverse::<Nanos>(0); pattern.depth]);
    let (mut meter, mut began, mut now) = (Meter::default(), 0, 0);
    let requests = pattern.requests(used, random.random()).take(WARMING + COUNTED);
    for (number, request) in requests.enumerate() {
        Reverse(now) = ready.pop().expect("the depth is at least one");
        if number == WARMING {
            meter.take();
            began = now;
        }
        let end = device.serve(now, 0, &request, Origin::Persistent);
        meter.observe(&request, (end - now) as f64 / 1e3);
        ready.push(Reverse(end));
    }
    let load = meter.take();
    Sample {
        features: load.features((now - began) as f64 / SECOND as f64, free_space),
        latency_us: load.latency_us().expect("requests were counted"),
    }
}
