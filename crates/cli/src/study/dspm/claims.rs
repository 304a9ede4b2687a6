//! The paper's claims, nvstore's own goals, and what the results say of each.

use crate::output::bytes;
use nvstore_study::text::{number, plain};
use nvstore_study::{Claim, Finding, Results, Selection, Spread, Trial, Verdict};

const GOAL: &str = Verdict::GOAL_RULE;
const CASES: &str = "Reproduced if it holds in every case, and partly in half.";

const CLAIMS: [Trial; 10] = [
    (
        "Many writers' commits cost more than a single writer's",
        "stated without a figure",
        CASES,
        modes,
    ),
    (
        "Commits scale with the nodes",
        "from 2 to 16 nodes",
        "Reproduced if a commit takes no more message delays on 64 nodes than on 4.",
        scale,
    ),
    ("Migration speeds up commits", "by 38% to 64%", Verdict::GAIN_RULE, migration),
    ("Conflict slows commits", "more with more nodes", CASES, conflict),
    ("Hotpot beats Mojim under YCSB", "on every workload", CASES, ycsb),
    ("PageRank beats PowerGraph and Grappa", "by 1.3× to 5×", "Neither is run here.", pagerank),
    ("Goal: resident pages read like plain memory", "within 10%", GOAL, resident),
    ("Goal: a remote fault is cheap", "under 3× a bare exchange", GOAL, fault),
    ("Goal: a local commit at degree 1 is silent", "no message", GOAL, local),
    (
        "Goal: migration cuts skewed traffic",
        "by 30% or more",
        "Reproduced if the median meets the goal at every degree.",
        traffic,
    ),
];

pub fn all(results: &Results) -> Vec<Claim> {
    Claim::judge(&CLAIMS, results)
}

/// For each value of `by`, a field with one value of `key` over the same with another.
fn ratios(
    cells: &Selection,
    by: &str,
    key: &str,
    [one, other]: [&str; 2],
    field: &str,
) -> Option<Vec<(String, Spread)>> {
    let ratio = |value: &serde_json::Value| {
        let cells = cells.with(by, value.clone());
        Some((plain(value), cells.with(key, one).ratio(&cells.with(key, other), field)?))
    };
    cells
        .values(by)
        .into_iter()
        .map(ratio)
        .collect::<Option<Vec<_>>>()
        .filter(|all| !all.is_empty())
}

fn listed(ratios: &[(String, Spread)]) -> String {
    Vec::from_iter(ratios.iter().map(|(name, ratio)| format!("{name}: {:.2}×", ratio.median)))
        .join(", ")
}

fn in_each(ratios: &[(String, Spread)], what: &str, why: &str) -> Finding {
    let held = ratios.iter().filter(|(_, ratio)| ratio.median > 1.0).count();
    let (measured, why) =
        (format!("in {held} of {}", ratios.len()), format!("{what}, {}. {why}", listed(ratios)));
    Finding { measured, verdict: Verdict::of_cases(held, ratios.len()), why }
}

fn modes(results: &Results) -> Option<Finding> {
    let ratios = ratios(&results.of("degree"), "degree", "mode", super::MODES, "mean_ns")?;
    let why = "An acquire here is phase 1 made early, at the owners, so both modes send as many messages.";
    Some(in_each(&ratios, "Latency of many writers over a single one, by degree", why))
}

fn scale(results: &Results) -> Option<Finding> {
    let of = |nodes: u64, field| {
        results
            .of("simulated")
            .with("mode", super::MODES[0])
            .with("degree", 3)
            .with("nodes", nodes)
            .median(field)
    };
    let (few, many) = (of(4, "delays")?, of(64, "delays")?);
    let messages =
        [4, 16, 64].map(|nodes| of(nodes, "messages_per_op").map_or("–".into(), number)).join(", ");
    let why = format!(
        "Simulated, at degree 3. A commit of 32 pages reaches more owners as there are more: {messages} messages on 4, 16 and 64 nodes."
    );
    Some(Finding {
        measured: format!("{} delays on 4 nodes, {} on 64", number(few), number(many)),
        verdict: Verdict::of_goal(many <= few),
        why,
    })
}

fn migration(results: &Results) -> Option<Finding> {
    let ratios = ratios(&results.of("migration"), "degree", "migration", ["off", "on"], "mean_ns")?;
    let measured = format!("{:.2}× as fast at degree {}", ratios[0].1.median, ratios[0].0);
    Some(Finding {
        measured,
        verdict: Verdict::of_gain(ratios[0].1, 1.0 / (1.0 - 0.64)),
        why: format!("By degree, {}.", listed(&ratios)),
    })
}

fn conflict(results: &Results) -> Option<Finding> {
    let ratios =
        ratios(&results.of("conflict"), "committers", "pages", ["same", "apart"], "mean_ns")?;
    Some(in_each(
        &ratios,
        "Latency on the same pages over that on separate ones, by committers",
        "A loser tries again, and every commit goes to all who cache its pages.",
    ))
}

fn ycsb(results: &Results) -> Option<Finding> {
    let ratios =
        ratios(&results.of("ycsb"), "workload", "system", ["dspm", "mirror"], "ops_per_sec")?;
    let why = "The paper's gain came from writing on three machines. Here they share one's processors, and the mirrored store reads with no fetch and commits in groups.";
    Some(in_each(&ratios, "Throughput over the mirrored store's", why))
}

fn pagerank(results: &Results) -> Option<Finding> {
    let phrase = |nodes: u64| {
        let of = |field| results.of("pagerank").with("nodes", nodes).median(field);
        Some(format!("{} s and {} on {nodes}", number(of("seconds")?), bytes(of("bytes")?)))
    };
    let why = format!(
        "Our own time and traffic, by nodes: {}; {}; {}.",
        phrase(1)?,
        phrase(2)?,
        phrase(4)?
    );
    Some(Finding { why, ..Finding::default() })
}

fn resident(results: &Results) -> Option<Finding> {
    let (ratio, rate) = (
        results.of("reads").median("resident_times_plain")?,
        results.of("reads").median("resident_gb_per_sec")?,
    );
    let why = format!(
        "A sum over mapped pages, at {} GB/s, against the same over a vector.",
        number(rate)
    );
    Some(Finding {
        measured: format!("{ratio:.2}× the time"),
        verdict: Verdict::of_goal(ratio <= 1.1),
        why,
    })
}

fn fault(results: &Results) -> Option<Finding> {
    let of = |field| results.of("reads").median(field);
    let (ratio, micros) = (of("fault_times_bare")?, |field| of(field).map(|ns| number(ns / 1e3)));
    let why = format!(
        "A median of {} µs, against the faster of {} on one processor and {} on two. The paper's takes 7.9 µs over RDMA.",
        micros("fault_p50_ns")?,
        micros("bare_one_processor_p50_ns")?,
        micros("bare_two_processors_p50_ns")?
    );
    Some(Finding { measured: format!("{ratio:.2}×"), verdict: Verdict::of_goal(ratio < 3.0), why })
}

fn local(results: &Results) -> Option<Finding> {
    let messages = results.of("reads").spread("local_commit_messages")?.most;
    let why = "1,000 commits of two pages that no other node has cached.".into();
    Some(Finding {
        measured: format!("{messages} messages"),
        verdict: Verdict::of_goal(messages == 0.0),
        why,
    })
}

fn traffic(results: &Results) -> Option<Finding> {
    let of = |field| ratios(&results.of("migration"), "degree", "migration", ["on", "off"], field);
    let (bytes, messages) = (of("bytes")?, of("messages")?);
    let cuts =
        Vec::from_iter(bytes.iter().map(|(degree, ratio)| {
            format!("{:.0}% at degree {degree}", 100.0 * (1.0 - ratio.median))
        }));
    let why = format!(
        "Bytes, with those of the moves. Messages with migration over those without, by degree, {}.",
        listed(&messages)
    );
    Some(Finding {
        measured: cuts.join(", "),
        verdict: Verdict::of_goal(bytes.iter().all(|(_, ratio)| ratio.median <= 0.7)),
        why,
    })
}
