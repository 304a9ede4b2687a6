//! The paper's figures 7 to 13, and those that explain where ours differ.

use super::{DISK, SOFTWARE};
use crate::study::measures;
use nvstore_study::{Figure, Measure};

pub fn all() -> Vec<Figure> {
    let throughput = || Measure::new("throughput", "Throughput (baseline = 1)");
    let traffic = || Measure::new("write_traffic", "Memory bytes per program byte");
    let rate = Measure::new("accesses_per_sec", "Accesses (million/s)").in_units_of(1e6);
    let by_protocol = |name, title, experiment, x, measure| {
        Figure::bars(name, title, experiment, x, measure).series("protocol")
    };
    let by_degree = |name, title, measure| {
        Figure::lines(name, title, "degree", "degree", measure).series("benchmark")
    };
    let real = |name, title, experiment, measure| {
        let measure = measures::named(measure).expect("the driver measures it").measure();
        Figure::bars(name, title, experiment, "engine", measure).series("commit")
    };
    vec![
        by_protocol("throughput", "Throughput", "overall", "benchmark", throughput())
            .caption("The paper's figures 7 and 9.")
            .headline(),
        by_protocol("traffic", "Write traffic", "overall", "benchmark", traffic())
            .caption("The paper's figure 8.")
            .headline(),
        by_protocol(
            "cached",
            "Throughput with data that fits the cache",
            "cached",
            "benchmark",
            throughput(),
        )
        .caption("The baseline no longer waits for memory, so the same commits weigh more."),
        by_protocol(
            "cached-traffic",
            "Write traffic with data that fits the cache",
            "cached",
            "benchmark",
            traffic(),
        ),
        by_degree("degree", "Throughput of LOC-WAL by speculation degree", throughput())
            .caption("The paper's figure 10."),
        by_degree("degree-traffic", "Write traffic of LOC-WAL by speculation degree", traffic())
            .caption("The paper's figure 11."),
        Figure::lines("size", "Throughput by transaction size", "size", "operations", throughput())
            .series("protocol")
            .caption("The paper's figure 12, on the B+tree."),
        by_protocol(
            "latency",
            "Throughput by memory latency",
            "latency",
            "latency_ns",
            throughput(),
        )
        .caption("The paper's figure 13."),
        by_protocol(
            "work",
            "Throughput with less and more computing",
            "work",
            "benchmark",
            throughput(),
        )
        .caption("Elsewhere there are two cycles for each word."),
        real("software", "Software protocols on the real engines", SOFTWARE, "ops_per_sec")
            .caption("Write-heavy, high skew, on the high profile.")
            .headline(),
        real("software-stores", "Stores of the software protocols", SOFTWARE, "stores_per_op"),
        real("disk", "Software protocols on a disk", DISK, "ops_per_sec"),
        by_protocol("rate", "Speed of the simulator", "overall", "benchmark", rate)
            .caption("An access is a load or store of the program's, within one block."),
    ]
}
