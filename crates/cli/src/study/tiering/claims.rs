//! The paper's claims, nvstore's own goals, and what the results say of each.

use nvstore_study::text::number;
use nvstore_study::{Claim, Finding, Results, Selection, Trial, Verdict};

const GAIN: &str = "Reproduced if the cut is at least two thirds of the published one, partly if it is \
    less, and inconclusive if some repetitions show none.";
const GOAL: &str = Verdict::GOAL_RULE;
const LATENCY: &str = "latency_us";

const CLAIMS: [Trial; 15] = [
    ("The model predicts an NVDIMM's latency", "5% error", GOAL, |it| error(it, 0.05)),
    ("Awareness of the bus beats BASIL", "28% less latency", GAIN, |it| {
        scheme(it, ["aware", "basil"], LATENCY, 0.28)
    }),
    ("It beats Pesto", "23% less latency", GAIN, |it| {
        scheme(it, ["aware", "pesto"], LATENCY, 0.23)
    }),
    ("It beats LightSRM", "16% less latency", GAIN, |it| {
        scheme(it, ["aware", "lightsrm"], LATENCY, 0.16)
    }),
    ("It beats BASIL on three nodes", "25% less latency", GAIN, |it| {
        cut(&it.of("nodes"), "scheme", ["aware", "basil"], LATENCY, 0.25)
    }),
    ("Lazy migration copies less", "27% less time", GAIN, |it| {
        scheme(it, ["lazy", "aware"], "migration_seconds", 0.27)
    }),
    ("Policy one helps", "by 8%", GAIN, |it| support(it, "one", 0.08)),
    ("Policy two helps", "by 7%", GAIN, |it| support(it, "two", 0.07)),
    ("Both help more", "by 14%", GAIN, |it| support(it, "both", 0.14)),
    ("Both, with cache bypass, help most", "by 32%", GAIN, |it| support(it, "everything", 0.32)),
    (
        "Migration spoils the cache unless it bypasses it",
        "hits fall below 18%",
        "Reproduced if they fall that far, and partly if they fall.",
        cache,
    ),
    (
        "Everything together beats BASIL",
        "by 87%",
        "Taken as 1.87 times as fast, a cut of 47%. Reproduced at two thirds of that cut.",
        |it| scheme(it, ["everything", "basil"], LATENCY, 1.0 - 1.0 / 1.87),
    ),
    (
        "A higher threshold migrates less",
        "from 0.2 to 0.8",
        "Reproduced if 0.8 copies for less time than 0.2.",
        threshold,
    ),
    ("Goal: held-out workloads are predicted", "within 10%", GOAL, |it| error(it, 0.1)),
    ("Goal: the simulator is quick", "500,000 requests a second", GOAL, speed),
];

pub fn all(results: &Results) -> Vec<Claim> {
    Claim::judge(&CLAIMS, results)
}

fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

fn error(results: &Results, most: f64) -> Option<Finding> {
    let of = |device, field| results.of("model").with("device", device).median(field);
    let why = format!(
        "The SSD's is {} and the disk's {}. Under mcf, measured less predicted puts contention at {} µs, and it is {}.",
        percent(of("ssd", "error")?),
        percent(of("hdd", "error")?),
        number(of("nvdimm", "estimated_contention_us")?),
        number(of("nvdimm", "contention_us")?),
    );
    let error = of("nvdimm", "error")?;
    Some(Finding { measured: percent(error), verdict: Verdict::of_goal(error <= most), why })
}

/// How much less of `field` there is with one value of `key` than with another.
fn cut(
    cells: &Selection,
    key: &str,
    [ours, theirs]: [&str; 2],
    field: &str,
    published: f64,
) -> Option<Finding> {
    let (ours, theirs) = (cells.with(key, ours), cells.with(key, theirs));
    let ratio = ours.ratio(&theirs, field)?;
    let verdict = match 1.0 - ratio.median {
        _ if ratio.least >= 1.0 => Verdict::NotReproduced,
        _ if ratio.most >= 1.0 => Verdict::Inconclusive,
        cut if cut >= published / 1.5 => Verdict::Reproduced,
        _ => Verdict::Partly,
    };
    let measured = format!(
        "{} {}",
        percent((1.0 - ratio.median).abs()),
        if ratio.median > 1.0 { "more" } else { "less" }
    );
    let why = format!(
        "Medians of {} against {}.",
        number(ours.median(field)?),
        number(theirs.median(field)?)
    );
    Some(Finding { measured, verdict, why })
}

fn scheme(results: &Results, pair: [&str; 2], field: &str, published: f64) -> Option<Finding> {
    cut(&results.of("schemes").with("dram", "mcf"), "scheme", pair, field, published)
}

fn support(results: &Results, name: &str, published: f64) -> Option<Finding> {
    cut(&results.of("support"), "support", [name, "none"], "nvdimm_latency_us", published)
}

fn cache(results: &Results) -> Option<Finding> {
    let of = |name| results.of("support").with("support", name).median("hit_ratio");
    let (without, with) = (of("none")?, of("bypass")?);
    let verdict =
        Verdict::of_cases(usize::from(without < with) + usize::from(without < with.min(0.18)), 2);
    let measured = format!("{} against {} with bypass", percent(without), percent(with));
    Some(Finding {
        measured,
        verdict,
        why: "The share of the applications' pages that the cache held.".into(),
    })
}

fn threshold(results: &Results) -> Option<Finding> {
    let of =
        |threshold: u64, field| results.of("threshold").with("threshold", threshold).median(field);
    let (low, high) = (of(20, "migration_seconds")?, of(80, "migration_seconds")?);
    let why = format!(
        "Latency is {} µs at 0.2 and {} at 0.8.",
        number(of(20, LATENCY)?),
        number(of(80, LATENCY)?)
    );
    let measured = format!("{} s at 0.2, {} at 0.8", number(low), number(high));
    Some(Finding { measured, verdict: Verdict::of_goal(high < low), why })
}

fn speed(results: &Results) -> Option<Finding> {
    let rate = results.of("schemes").spread("requests_per_sec")?;
    let why = format!(
        "Applications' requests on one node, with the moves on top. The slowest run made {}.",
        number(rate.least)
    );
    Some(Finding {
        measured: number(rate.median),
        verdict: Verdict::of_goal(rate.median >= 5e5),
        why,
    })
}
