//! What the results say of each claim. Whatever needs a missing cell is `None`.

use super::{CACHED_KIB, DEGREES, DISK, LATENCIES, OPERATIONS, SOFTWARE, WORK};
use nvstore_loc::Protocol::{self, Baseline, EcWal, HWal, Kiln, LocKiln, LocWal, SWal};
use nvstore_loc::{Hardware, Workload};
use nvstore_study::{Finding, Results, Selection, Spread, Verdict, text};

const THROUGHPUT: &str = "throughput";
const TRAFFIC: &str = "write_traffic";
const RATE: &str = "ops_per_sec";

/// A field for each benchmark.
type Each = [f64; Workload::ALL.len()];

fn each(cells: &Selection, protocol: Protocol, field: &str) -> Option<Each> {
    let cells = cells.with("protocol", protocol.name());
    let medians = Workload::ALL.map(|one| cells.with("benchmark", one.name()).median(field));
    Vec::from_iter(medians.into_iter().flatten()).try_into().ok()
}

fn mean(cells: &Selection, protocol: Protocol, field: &str) -> Option<f64> {
    each(cells, protocol, field).map(|each| each.iter().sum::<f64>() / each.len() as f64)
}

fn gain(cells: &Selection, new: Protocol, old: Protocol) -> Option<f64> {
    Some(mean(cells, new, THROUGHPUT)? / mean(cells, old, THROUGHPUT)?)
}

fn cached(results: &Results) -> Selection<'_> {
    results.of("cached").with("data_kib", CACHED_KIB[0])
}

fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

fn listed(show: impl Fn(usize) -> String) -> String {
    let phrases = Workload::ALL.iter().enumerate().map(|(at, one)| format!("{one} {}", show(at)));
    Vec::from_iter(phrases).join(", ")
}

/// Compares what two ratios have above 1, so that 1.01 does not pass for 1.06.
fn of_effect(measured: f64, published: f64) -> Option<Verdict> {
    let share = (measured - 1.0) / (published - 1.0);
    Some(Verdict::of_gain(Spread::of([measured])?, measured / share))
}

pub fn overhead(results: &Results) -> Option<Finding> {
    let overheads = |cells: &Selection| {
        let overhead = |protocol| Some(percent(1.0 - mean(cells, protocol, THROUGHPUT)?));
        Some(format!("{} to {}", overhead(HWal)?, overhead(LocWal)?))
    };
    let all = results.of("overall");
    let (reads, cycles) = (each(&all, Baseline, "memory_reads")?, each(&all, Baseline, "cycles")?);
    let latency = f64::from(Hardware::paper(Baseline).memory_cycles);
    let [idle, busy] =
        WORK.map(|cycles| overheads(&results.of("work").with("work_cycles", cycles)));
    let why = format!(
        "An overhead depends on what else the program waits for. The baseline spends this much of \
         its time reading memory: {}. With {} KiB of data, which the caches hold, the overheads are \
         {}. With {} and {} other cycles for each word they are {} and {}. S-WAL's is {}, where the \
         paper has 68.4%.",
        listed(|at| percent(reads[at] * latency / cycles[at])),
        CACHED_KIB[0],
        overheads(&cached(results))?,
        WORK[0],
        WORK[1],
        idle?,
        busy?,
        percent(1.0 - mean(&all, SWal, THROUGHPUT)?),
    );
    let verdict = of_effect(gain(&all, LocWal, HWal)?, 0.651 / 0.331)?;
    Some(Finding { measured: overheads(&all)?, verdict, why })
}

pub fn traffic(results: &Results) -> Option<Finding> {
    let all = results.of("overall");
    let (mut shown, mut held) = (Vec::new(), 0);
    for (protocol, published) in [(SWal, 0.171), (HWal, 0.2), (LocWal, 0.034)] {
        let traffic = mean(&all, protocol, TRAFFIC)?;
        shown.push(format!("{protocol} {:.0}%", 100.0 * traffic));
        held += usize::from((1.0 / 1.5..=1.5).contains(&(traffic / published)));
    }
    let why = format!(
        "Only stores to persistent data count as program bytes here, and a log takes a block of 64 \
         bytes for a store of 8. Even the baseline writes {:.0}%. H-WAL could reach 20% only if each \
         transaction stored 320 bytes for every block that it logs, so the paper's divisor probably \
         includes the stack and other stores that need not persist.",
        100.0 * mean(&all, Baseline, TRAFFIC)?
    );
    Some(Finding { measured: shown.join(", "), verdict: Verdict::of_cases(held, shown.len()), why })
}

pub fn less_traffic(results: &Results) -> Option<Finding> {
    let saving =
        |cells: &Selection| Some(mean(cells, HWal, TRAFFIC)? / mean(cells, LocWal, TRAFFIC)?);
    let (all, cached) = (results.of("overall"), cached(results));
    let [shares, cached_shares] = [&all, &cached].map(|of| each(of, LocWal, "coalesced_share"));
    let [shares, cached_shares] = [shares?, cached_shares?];
    let why = format!(
        "A window saves metadata, and the blocks that it writes twice. The paper's saving needs \
         about 83% of blocks to be replaced within 16 transactions. With keys drawn uniformly, the \
         shares are: {}. With {} KiB of data they are {}, and the saving is {:.2}×.",
        listed(|at| percent(shares[at])),
        CACHED_KIB[0],
        listed(|at| percent(cached_shares[at])),
        saving(&cached)?,
    );
    let saving = saving(&all)?;
    Some(Finding {
        measured: format!("{saving:.2}× less"),
        verdict: of_effect(saving, 0.2 / 0.034)?,
        why,
    })
}

pub fn eager_commit(results: &Results) -> Option<Finding> {
    let all = results.of("overall");
    let [old, new] = [each(&all, HWal, THROUGHPUT)?, each(&all, EcWal, THROUGHPUT)?];
    let why = format!(
        "It saves one write of memory and the wait for it, which counts in short transactions: {}. \
         With {} KiB of data the gain is {}.",
        listed(|at| percent(new[at] / old[at] - 1.0)),
        CACHED_KIB[0],
        percent(gain(&cached(results), EcWal, HWal)? - 1.0),
    );
    let gain = gain(&all, EcWal, HWal)?;
    Some(Finding {
        measured: format!("by {}", percent(gain - 1.0)),
        verdict: of_effect(gain, 1.064)?,
        why,
    })
}

pub fn kiln(results: &Results) -> Option<Finding> {
    let all = results.of("overall");
    let rivals = [SWal, HWal, EcWal, LocWal, Kiln].map(|rival| each(&all, rival, THROUGHPUT));
    let (rivals, own) =
        (rivals.into_iter().collect::<Option<Vec<_>>>()?, each(&all, LocKiln, THROUGHPUT)?);
    let lead = |at: usize| own[at] / rivals.iter().map(|rival| rival[at]).fold(0.0, f64::max) - 1.0;
    let (held, overflows) = (
        (0..own.len()).filter(|&at| lead(at) > 0.0).count(),
        each(&all, LocKiln, "overflow_share")?,
    );
    let why = format!(
        "Its lead over the next best is: {}. A window that outgrows the last level overflows to the \
         log in memory, with this share of its blocks: {}.",
        listed(|at| percent(lead(at))),
        listed(|at| percent(overflows[at])),
    );
    let overhead = percent(1.0 - mean(&all, LocKiln, THROUGHPUT)?);
    let measured = format!("overhead {overhead}; fastest in {held} of {}", own.len());
    Some(Finding { measured, verdict: Verdict::of_cases(held, own.len()), why })
}

pub fn degree(results: &Results) -> Option<Finding> {
    let [least, .., most] = DEGREES.map(|degree| results.of("degree").with("degree", degree));
    let [old, new] = [each(&least, LocWal, THROUGHPUT)?, each(&most, LocWal, THROUGHPUT)?];
    let [start, end] = [mean(&least, LocWal, THROUGHPUT)?, mean(&most, LocWal, THROUGHPUT)?];
    let overflows = each(&most, LocWal, "overflow_share")?;
    let why = format!(
        "Degree 1 already has {start:.3} of the baseline's throughput, where the paper has 0.353, so \
         no degree could gain more than {}. The gains are: {}. At degree 32 this share of blocks \
         overflows: {}.",
        percent(1.0 / start - 1.0),
        listed(|at| percent(new[at] / old[at] - 1.0)),
        listed(|at| percent(overflows[at])),
    );
    let measured = format!("by {}", percent(end / start - 1.0));
    Some(Finding { measured, verdict: of_effect(end / start, 1.955)?, why })
}

pub fn size(results: &Results) -> Option<Finding> {
    let [small, .., large] = OPERATIONS.map(|operations| {
        let cells = results.of("size").with("operations", operations);
        let [old, new] = [HWal, LocWal].map(|protocol| cells.with("protocol", protocol.name()));
        let gain = new.ratio(&old, THROUGHPUT)?.median - 1.0;
        Some((gain, percent(old.median("fence_share")?), percent(new.median("overflow_share")?)))
    });
    let [(small, small_wait, few), (large, large_wait, many)] = [small?, large?];
    let why = format!(
        "H-WAL waits twice a transaction whatever its size. That is {small_wait} of its time at 2 \
         operations and {large_wait} at 32. Meanwhile the share of LOC-WAL's blocks that overflow, \
         and must be read back from the log, goes from {few} to {many}."
    );
    let measured = format!("gains {} at 2 operations, {} at 32", percent(small), percent(large));
    Some(Finding { measured, verdict: Verdict::of_goal(small > large), why })
}

pub fn latency(results: &Results) -> Option<Finding> {
    let [fast, .., slow] = LATENCIES.map(|ns| results.of("latency").with("latency_ns", ns));
    let [old_fast, old_slow] = [each(&fast, HWal, THROUGHPUT)?, each(&slow, HWal, THROUGHPUT)?];
    let [new_fast, new_slow] = [each(&fast, LocWal, THROUGHPUT)?, each(&slow, LocWal, THROUGHPUT)?];
    let slows = |at: &usize| old_slow[*at] < old_fast[*at];
    let widens = |at: &usize| new_slow[*at] / old_slow[*at] > new_fast[*at] / old_fast[*at];
    let held = (0..old_fast.len()).filter(slows).filter(widens).count();
    let why = format!(
        "Latency slows the baseline's reads too. H-WAL's share of its throughput goes: {}. LOC-WAL's \
         lead goes: {}.",
        listed(|at| format!("{:.3} to {:.3}", old_fast[at], old_slow[at])),
        listed(|at| {
            let [fast, slow] = [new_fast[at] / old_fast[at], new_slow[at] / old_slow[at]];
            format!("{} to {}", percent(fast - 1.0), percent(slow - 1.0))
        }),
    );
    let [fast, slow] =
        [gain(&fast, LocWal, HWal)?, gain(&slow, LocWal, HWal)?].map(|gain| percent(gain - 1.0));
    let measured = format!("in {held} of {}; lead {fast} to {slow}", old_fast.len());
    Some(Finding { measured, verdict: Verdict::of_cases(held, old_fast.len()), why })
}

/// Ratios of `speculative:16` to another protocol on `nvm-inp`, and a sentence on every engine.
fn speculation(cells: &Selection, rival: &str) -> Option<(f64, f64, String)> {
    let ratio = |engine: &str, field| {
        let of = |commit: &str| cells.with("engine", engine).with("commit", commit);
        of("speculative:16").ratio(&of(rival), field)
    };
    let phrase = |engine: &str| {
        let Spread { median, least, most, .. } = ratio(engine, RATE)?;
        let fences = percent(ratio(engine, "fences_per_op")?.median);
        Some(format!(
            "{engine} {median:.2}× ({least:.2} to {most:.2}), with {fences} of the fences"
        ))
    };
    let phrases = cells.values("engine").into_iter().filter_map(|engine| phrase(engine.as_str()?));
    let why = format!("Throughput against {rival}: {}.", Vec::from_iter(phrases).join("; "));
    Some((ratio("nvm-inp", RATE)?.median, ratio("nvm-inp", "stores_per_op")?.median, why))
}

pub fn software(results: &Results) -> Option<Finding> {
    let (gain, stores, why) = speculation(&results.of(SOFTWARE), "wal")?;
    let measured = format!("{gain:.2}×, with {} of the stores", percent(stores));
    Some(Finding { measured, verdict: Verdict::of_goal(gain >= 2.0 && stores < 1.0), why })
}

pub fn disk(results: &Results) -> Option<Finding> {
    let (gain, _, why) = speculation(&results.of(DISK), "eager")?;
    Some(Finding { measured: format!("{gain:.1}×"), verdict: Verdict::of_goal(gain >= 8.0), why })
}

pub fn rate(results: &Results) -> Option<Finding> {
    let (mut millions, mut phrases) = (Vec::new(), Vec::new());
    for protocol in Protocol::ALL {
        let rates =
            each(&results.of("overall"), protocol, "accesses_per_sec")?.map(|rate| rate / 1e6);
        let Spread { least, most, .. } = Spread::of(rates)?;
        phrases.push(format!("{protocol} {} to {}", text::number(least), text::number(most)));
        millions.extend(rates);
    }
    let held = millions.iter().filter(|&&rate| rate >= 5.0).count();
    let Spread { least, most, repetitions: cases, .. } = Spread::of(millions)?;
    let why = format!("Millions a second, over the benchmarks: {}.", phrases.join(", "));
    let measured = format!("{} to {} million", text::number(least), text::number(most));
    Some(Finding { measured, verdict: Verdict::of_cases(held, cases), why })
}
