//! The paper's claims, nvstore's own goals, and what the results say of each.

use super::recovery::{CASES, FAILOVER, NEW_NODE};
use crate::output::bytes;
use nvstore_study::text::number;
use nvstore_study::{Claim, Finding, Results, Spread, Trial, Verdict};

const GAIN: &str = Verdict::GAIN_RULE;
const GOAL: &str = Verdict::GOAL_RULE;
const NEAR: &str = "Reproduced if the median is within 10%, and partly within 50%.";

const CLAIMS: [Trial; 11] = [
    ("Sync replication is faster than flushing locally", "27% to 63% less latency", GAIN, |all| {
        let why = "The paper's RDMA write cost less than clflush on each line of a page. A TCP round \
                   trip costs far more than clwb on each.";
        slower(all, "unreplicated", "sync", 1.0 / 0.73, why)
    }),
    ("Async costs about the same as no replication", "similar", NEAR, |all| {
        near(
            all,
            "async",
            "unreplicated",
            "Here a sync also goes through the primary's own log, and the writer is held to the mirror's pace.",
        )
    }),
    ("Mirror data on disk costs little", "1% to 10%", NEAR, |all| {
        near(
            all,
            "sync-disk",
            "sync",
            "The mirror writes its pages on the thread that acknowledges, and syncs them at each checkpoint.",
        )
    }),
    ("A secondary tier costs nothing", "no loss", NEAR, |all| {
        near(
            all,
            "sync-secondary",
            "sync",
            "The backup is off the commit's path, but takes the same machine's processors.",
        )
    }),
    ("Chain replication is slower", "1.8× the latency", GAIN, |all| {
        slower(all, "chain", "sync-secondary", 1.8, "It has two round trips, one inside the other.")
    }),
    ("Broadcast is slower", "2.8× the latency", GAIN, |all| {
        slower(
            all,
            "broadcast",
            "sync-secondary",
            2.8,
            "Its two round trips overlap here, and the same three nodes work in both schemes.",
        )
    }),
    (
        "A new mirror is filled quickly",
        "5 GB in 1.9 s",
        "Reproduced within a factor of 1.5 of that rate.",
        refill,
    ),
    ("Goal: a sync commit costs one round trip", "1.3× a bare exchange at most", GOAL, round_trip),
    ("Goal: updates beat Redis, with 1 client and with 8", "2×", GOAL, redis),
    ("Goal: a full copy keeps up with TCP", "half a bare stream's rate", GOAL, full_copy),
    ("Goal: automatic failover is quick", "under 5 s", GOAL, failover),
];

pub fn all(results: &Results) -> Vec<Claim> {
    Claim::judge(&CLAIMS, results)
}

/// The latency of one scheme over another's, and the finding without its verdict.
fn compare(results: &Results, one: &str, other: &str, why: &str) -> Option<(Spread, Finding)> {
    let of = |scheme: &str| results.of("modes").with("scheme", scheme);
    let micros = |scheme| Some(number(of(scheme).median("mean_ns")? / 1e3));
    let ratio = of(one).ratio(&of(other), "mean_ns")?;
    let measured = format!("{one} takes {}× as long as {other}", number(ratio.median));
    let why = format!("{} µs against {}. {why}", micros(one)?, micros(other)?);
    Some((ratio, Finding { measured, why, ..Finding::default() }))
}

fn slower(results: &Results, one: &str, other: &str, published: f64, why: &str) -> Option<Finding> {
    let (ratio, finding) = compare(results, one, other, why)?;
    Some(Finding { verdict: Verdict::of_gain(ratio, published), ..finding })
}

fn near(results: &Results, one: &str, other: &str, why: &str) -> Option<Finding> {
    let (ratio, finding) = compare(results, one, other, why)?;
    let verdict = match ratio.median {
        ..=1.1 => Verdict::Reproduced,
        ..=1.5 => Verdict::Partly,
        _ => Verdict::NotReproduced,
    };
    Some(Finding { verdict, ..finding })
}

fn refill(results: &Results) -> Option<Finding> {
    let of = |case: &str| results.of("recovery").with("case", case);
    let (rate, size) =
        (of(NEW_NODE).median("gb_per_sec")?, bytes(of(NEW_NODE).median("store_bytes")?));
    let phrase = |case: &str| {
        let received =
            of(case).median("received_bytes").map(|count| format!(" and {}", bytes(count)));
        Some(format!(
            "{case} {} ms{}",
            number(of(case).median("recovery_ms")?),
            received.unwrap_or_default()
        ))
    };
    let cases = Vec::from_iter(CASES.into_iter().filter_map(phrase)).join("; ");
    let why = format!(
        "With a store of {size}, where a node that is back has missed 1,000 updates: {cases}."
    );
    let verdict = if rate * 1.5 >= 5.0 / 1.9 { Verdict::Reproduced } else { Verdict::Partly };
    Some(Finding { measured: format!("{} GB/s", number(rate)), verdict, why })
}

fn round_trip(results: &Results) -> Option<Finding> {
    let of = |field| results.of("commit").median(field);
    let Spread { median, least, most, .. } = results.of("commit").spread("times_bare")?;
    let why = format!(
        "Medians of {} µs against {}, for {} bytes; {least:.2}× to {most:.2}× over the repetitions, and {:.2}× by the means.",
        number(of("p50_ns")? / 1e3),
        number(of("bare_p50_ns")? / 1e3),
        of("sent_bytes")?,
        of("mean_times_bare")?,
    );
    Some(Finding {
        measured: format!("{median:.2}×"),
        verdict: Verdict::of_goal(median <= 1.3),
        why,
    })
}

fn redis(results: &Results) -> Option<Finding> {
    let with = |clients: u64| {
        let of = |system| results.of("redis").with("clients", clients).with("system", system);
        let [ours, theirs] =
            ["nvstore", "redis"].map(|system| of(system).median("ops_per_sec").map(number));
        Some((
            of("nvstore").ratio(&of("redis"), "ops_per_sec")?.median,
            format!("{} against {}", ours?, theirs?),
        ))
    };
    let ((one, alone), (eight, together)) = (with(1)?, with(8)?);
    let why = format!("Updates a second: {alone} with one client, and {together} with eight.");
    Some(Finding {
        measured: format!("{one:.2}× and {eight:.2}×"),
        verdict: Verdict::of_goal(one.min(eight) >= 2.0),
        why,
    })
}

fn full_copy(results: &Results) -> Option<Finding> {
    let cells = results.of("recovery").with("case", NEW_NODE);
    let (share, rate) = (cells.median("share_of_bare")?, cells.median("gb_per_sec")?);
    let grew = cells.median("private_growth_bytes").map_or("an unknown amount".into(), bytes);
    let why = format!(
        "{} GB/s from the node's start to a durable copy, against {} from one cached buffer to another. Private memory grew by {grew}.",
        number(rate),
        number(rate / share),
    );
    Some(Finding {
        measured: format!("{share:.2} of it"),
        verdict: Verdict::of_goal(share >= 0.5),
        why,
    })
}

fn failover(results: &Results) -> Option<Finding> {
    let seconds = results.of("recovery").with("case", FAILOVER).median("recovery_ms")? / 1e3;
    let why = "From the primary's end to a write on its successor. Nearly all of it is etcd's lease of 2 s.".into();
    Some(Finding {
        measured: format!("{seconds:.2} s"),
        verdict: Verdict::of_goal(seconds < 5.0),
        why,
    })
}
