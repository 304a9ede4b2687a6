//! The charts: first the paper's own, and then those beyond it.

use crate::study::measures;
use nvstore_study::{Figure, Measure};

type Draw = fn(&str, &str, &str, &str, Measure) -> Figure;

pub fn all() -> Vec<Figure> {
    let bars = |name, title, experiment, x, measure| {
        figure(Figure::bars, [name, title, experiment, x, measure])
    };
    let lines = |name, title, experiment, x, measure| {
        figure(Figure::lines, [name, title, experiment, x, measure])
    };
    let by_mix = |name, title, measure| bars(name, title, "throughput", "workload", measure);
    let plainest = |figure: Figure| figure.only("profile", "dram").only("skew", "low");
    vec![
        by_mix("throughput", "Throughput with the paper's settings", "ops_per_sec")
            .only("preset", "paper")
            .caption("Rows have 1, 2 and 8 times the latency of DRAM, and each has its own scale. The mixes have 0, 10, 50 and 90% updates.")
            .headline(),
        by_mix("throughput-tuned", "Throughput with tuned defaults", "ops_per_sec")
            .only("preset", "tuned")
            .caption("An update changes one field, and every commit is durable when it returns."),
        lines("latency", "Throughput against the device's latency", "throughput", "profile", "ops_per_sec")
            .only("preset", "paper")
            .only("skew", "low")
            .logarithmic()
            .caption("The paper's settings, with low skew. The further a line falls, the larger the share lost."),
        plainest(by_mix("loads", "Loads from the device", "loads_per_op"))
            .caption("Lines of 64 bytes that miss the modelled cache, with low skew."),
        plainest(by_mix("stores", "Stores to the device", "stores_per_op"))
            .caption("Lines of 64 bytes written back, flushed or written to a file, with low skew. With no DRAM, filling a page cache stores to the device, so reads can store too.")
            .headline(),
        bars("footprint", "Peak footprint", "footprint", "engine", "footprint")
            .caption("Memory and storage together, in the balanced mix. Other is caches, allocator metadata and free space.")
            .headline(),
        lines("recovery", "Recovery time", "recovery", "since_checkpoint", "recovery_ms")
            .logarithmic()
            .caption("From opening to the first read, in a new process after SIGKILL, on the host's memory.")
            .headline(),
        bars("time-split", "Where the time goes", "time-split", "engine", "time_split")
            .caption("The paper's settings at twice the latency of DRAM. Stacks are sampled in a pass of their own, so the timed pass is undisturbed."),
        plainest(by_mix("p99", "Tail latency", "p99_ns"))
            .logarithmic()
            .caption("At the latency of DRAM, with low skew. In a group commit the last call pays for the sync."),
        plainest(by_mix("p999", "Far tail latency", "p999_ns"))
            .logarithmic()
            .caption("The same runs. Steps of checkpoints, flushes and compactions show here."),
        bars("amplification", "Write amplification", "wear", "preset", "write_amplification")
            .logarithmic()
            .caption("In the write-heavy mix. An update asks for 1,000 bytes with the paper's settings, and for 100 with tuned defaults."),
        bars("hottest-line", "Wear of the hottest line", "wear", "preset", "hottest_line_writes")
            .logarithmic()
            .caption("The most stores that any one line took in a write-heavy run, with no wear levelling. Each new file has lines of its own, which flatters inp and log."),
        bars("update", "Stores by the size of an update", "update", "update", "stores_per_op")
            .logarithmic()
            .caption("The paper's other settings, write-heavy. A tuple is 1,000 bytes and a field 100."),
        bars("hierarchy", "NVM alone, and with DRAM", "hierarchy", "hierarchy", "ops_per_sec")
            .caption("The paper's settings, write-heavy, at 8 times the latency of DRAM. In the hybrid, volatile structures are in DRAM."),
        lines("node-size", "B+tree node size", "node-size", "node_size", "ops_per_sec")
            .caption("The NVM-aware engines with the paper's other settings, at twice the latency of DRAM."),
        lines("group-commit", "Group commit", "group-commit", "group_commit", "ops_per_sec")
            .caption("The paper's other settings, write-heavy, at the latency of DRAM."),
        bars("devices", "Optane and CXL", "devices", "profile", "ops_per_sec")
            .caption("Write-heavy. Host is the machine's memory with no probe, so its lead over dram is the cost of the emulation and of the smaller modelled cache."),
    ]
}

fn figure(draw: Draw, [name, title, experiment, x, measure]: [&str; 5]) -> Figure {
    let shown = measures::named(measure).expect("the measure is listed");
    let figure = draw(name, title, experiment, x, shown.measure());
    if shown.parts.is_empty() {
        figure.series("engine")
    } else {
        figure.stacked(shown.parts.iter().copied())
    }
}
