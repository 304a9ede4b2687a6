//! The paper's claims, and the findings about stores, recovery and footprint.

use super::evidence::{Evidence, Setting, each, each_pair, percent, six, times};
use super::{MIXES, SKEWS, speed};
use crate::study::driver::PAIRS;
use nvstore_study::{Claim, Finding, Results, Spread, Verdict, text};

const STORES: &str = "stores_per_op";

type Judge = fn(&Evidence) -> Option<Finding>;

/// What is claimed, the published figure, the rule for the verdict, and who applies it.
const CLAIMS: [(&str, &str, &str, Judge); 8] = [
    (
        "NVM-aware engines have higher throughput",
        "up to 5.5× write-heavy (NVM-CoW)",
        Verdict::GAIN_RULE,
        speed::greatest_gain,
    ),
    (
        "NVM-aware engines make fewer stores",
        "up to 2× fewer, write-heavy",
        Verdict::GAIN_RULE,
        fewer_stores,
    ),
    (
        "NVM-aware engines recover almost at once",
        "under 1 ms; InP 101 ms, Log 822 ms after 100,000 txns",
        "Reproduced if all three take under 1 ms at every distance from a checkpoint.",
        instant_recovery,
    ),
    (
        "NVM-aware engines have a smaller footprint",
        "21%, 22% and 21% smaller",
        "Reproduced if each is smaller than its traditional twin, and partly if two are.",
        smaller_footprint,
    ),
    (
        "NVM-InP has the best throughput",
        "across mixes, skews and latencies",
        "Within 5%, or ahead in one repetition, is a tie. Partly means in at least half of the settings.",
        speed::in_place_is_best,
    ),
    (
        "NVM-InP wears the device least",
        "49 million stores; the next is InP with 85",
        "Judged by stores in each mix that writes, at both skews. Partly means in at least half.",
        least_wear,
    ),
    (
        "Latency matters more than skew or mix",
        "stated without a figure",
        "An effect is the fastest over the slowest along one axis, averaged over the other two. Partly means for at least three engines.",
        speed::latency_matters_most,
    ),
    (
        "Higher latency costs NVM-aware engines more",
        "gains of 2.0×, 5.5× and 2.6× become 1.5×, 4.9× and 2.3×",
        "Write-heavy gains at 1 and 8 times the latency. Reproduced if all three shrink, partly if two do, and inconclusive if that depends on the repetition.",
        speed::gains_shrink,
    ),
];

pub fn all(results: &Results) -> Vec<Claim> {
    let claim = |(claim, published, rule, judge): (&str, &str, &str, Judge)| {
        let under = |preset| judge(&Evidence { results, preset }).unwrap_or_default();
        let (claim, published, rule) = (claim.into(), published.into(), rule.into());
        Claim { claim, published, rule, finding: under("paper"), tuned: Some(under("tuned")) }
    };
    CLAIMS.map(claim).into()
}

/// Counts do not depend on latency, so one is enough.
fn writing() -> impl Iterator<Item = Setting> {
    MIXES[1..].iter().flat_map(|mix| SKEWS.map(|skew| Setting { mix, skew, latency: "dram" }))
}

fn fewer_stores(seen: &Evidence) -> Option<Finding> {
    let saving = |setting, [old, new]: [&str; 2]| {
        seen.at(setting, old).ratio(&seen.at(setting, new), STORES)
    };
    let heavy = writing().filter(|setting| setting.mix == Setting::PUBLISHED.mix);
    let cases = heavy.flat_map(|setting| PAIRS.map(|pair| Some((saving(setting, pair)?, pair[1]))));
    let savings: Vec<_> = cases.collect::<Option<_>>()?;
    let (best, engine) = savings.into_iter().max_by(|a, b| a.0.median.total_cmp(&b.0.median))?;
    let stores = |setting, engine: &str| seen.at(setting, engine).median(STORES).map(text::number);
    let why = format!(
        "With low skew the three pairs differ by {}, where the paper has 1.7×, 1.9× and 1.2×. Lines \
         stored for each transaction: {}. The paper's counters give 10.6, 6.1, 64, 34, 28 and 23. A \
         page is 64 lines, and cow writes one for each changed leaf. With no DRAM, filling a cache \
         stores to the device too, so even a read-only transaction costs: {}.",
        each_pair(|pair| saving(Setting::PUBLISHED, pair))?,
        each(six(), |engine| stores(Setting::PUBLISHED, engine))?,
        each(["cow", "log"], |engine| stores(
            Setting { mix: "read-only", ..Setting::PUBLISHED },
            engine
        ))?,
    );
    let measured = format!("up to {} fewer ({engine})", times(best.median));
    Some(Finding { measured, verdict: Verdict::of_gain(best, 2.0), why })
}

fn instant_recovery(seen: &Evidence) -> Option<Finding> {
    let distances = seen.results.of("recovery").values("since_checkpoint");
    let times = |engine: &str| -> Option<Vec<f64>> {
        let runs = seen.of("recovery", engine);
        distances
            .iter()
            .map(|&at| runs.with("since_checkpoint", at.clone()).median("recovery_ms"))
            .collect()
    };
    let slowest = |engine| Spread::of(times(engine)?).map(|times| times.most);
    let twins: Vec<f64> = PAIRS.iter().map(|[_, new]| slowest(new)).collect::<Option<_>>()?;
    let ends = |engine: &str| {
        let times = times(engine)?;
        Some(format!("{} to {}", text::number(*times.first()?), text::number(*times.last()?)))
    };
    let why = format!(
        "Milliseconds from {} to {} transactions since a checkpoint: {}. \
         The time of inp includes loading its checkpoint, and cow has no log to replay.",
        text::plain(distances.first()?),
        text::plain(distances.last()?),
        each(six(), ends)?,
    );
    let measured = format!(
        "at most {} ms; {} after {} txns",
        text::number(Spread::of(twins.iter().copied())?.most),
        each(["inp", "log"], |engine| Some(format!(
            "{} ms",
            text::number(*times(engine)?.last()?)
        )))?,
        text::plain(distances.last()?),
    );
    let held = twins.iter().filter(|&&time| time < 1.0).count();
    Some(Finding { measured, verdict: Verdict::of_cases(held, twins.len()), why })
}

fn smaller_footprint(seen: &Evidence) -> Option<Finding> {
    let runs = |engine: &str| seen.of("footprint", engine);
    let saved =
        |[old, new]: [&str; 2]| Some(1.0 - runs(new).ratio(&runs(old), "footprint_bytes")?.median);
    let [inp, cow, log] = PAIRS.map(saved);
    let savings = [inp?, cow?, log?];
    let copies = runs("inp").median("log_bytes")? + runs("inp").median("checkpoint_bytes")?;
    let why = format!(
        "Peak footprint over the data: {}. The paper has 1.6 to 1.8 for its traditional engines and \
         1.3 to 1.4 for their twins. The log and checkpoints are {} of the peak of inp.",
        each(six(), |engine| runs(engine).median("footprint_per_payload").map(text::number))?,
        percent(copies / runs("inp").median("footprint_bytes")?),
    );
    let [inp, cow, log] = savings.map(percent);
    let held = savings.iter().filter(|&&saving| saving > 0.0).count();
    let measured = format!("{inp}, {cow} and {log} smaller");
    Some(Finding { measured, verdict: Verdict::of_cases(held, savings.len()), why })
}

fn least_wear(seen: &Evidence) -> Option<Finding> {
    let lead = |setting| {
        let ours = seen.at(setting, "nvm-inp");
        let over = |rival| Some((seen.at(setting, rival).ratio(&ours, STORES)?.median, rival));
        let rivals: Vec<_> =
            six().filter(|&rival| rival != "nvm-inp").map(over).collect::<Option<_>>()?;
        rivals.into_iter().min_by(|a, b| a.0.total_cmp(&b.0))
    };
    let leads: Vec<_> = writing().map(lead).collect::<Option<_>>()?;
    let (held, (ratio, rival)) =
        (leads.iter().filter(|lead| lead.0 >= 1.0).count(), lead(Setting::PUBLISHED)?);
    let wear =
        |field| each(six(), |engine| seen.of("wear", engine).median(field).map(text::number));
    let mut why = format!(
        "Write-heavy with low skew, its closest rival is {rival}, with {ratio:.2}× its stores."
    );
    let by_update = |engine: &str| {
        let stores = |update| {
            seen.of("update", engine).with("update", update).median(STORES).map(text::number)
        };
        Some(format!("{} and {}", stores("tuple")?, stores("field")?))
    };
    if let Some(stores) = each(PAIRS.map(|[_, new]| new), by_update) {
        why += &format!(
            " An update in place is written twice, to the log and to the tuple, while the other two \
             twins write a new version once. So the size of an update decides. Lines stored for each \
             transaction, when it rewrites the tuple and when it changes one field: {stores}."
        );
    }
    why += &format!(" The hottest line takes this many stores: {}.", wear("hottest_line_writes")?);
    let measured = format!("fewest stores in {held} of {} settings", leads.len());
    Some(Finding { measured, verdict: Verdict::of_cases(held, leads.len()), why })
}
