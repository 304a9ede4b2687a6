//! Findings about throughput.

use super::evidence::{
    Evidence, RATE, Setting, each, each_pair, geometric_mean, percent, six, times,
};
use super::{LATENCIES, MIXES, SKEWS};
use crate::study::driver::PAIRS;
use crate::study::settings::HOST;
use nvstore_study::{Finding, Spread, Verdict, text};

/// A ratio of throughputs above this is a tie at worst.
const TIE: f64 = 0.95;

pub fn greatest_gain(seen: &Evidence) -> Option<Finding> {
    let cases = Setting::all().flat_map(|setting| PAIRS.map(|pair| (setting, pair)));
    let gains = cases.map(|(setting, pair)| Some((seen.gain(setting, pair)?, setting, pair)));
    let gains: Vec<_> = gains.collect::<Option<_>>()?;
    let largest = |mixes: &[&str]| {
        let gains = gains.iter().filter(|(_, setting, _)| mixes.contains(&setting.mix));
        gains.max_by(|a, b| a.0.median.total_cmp(&b.0.median)).copied()
    };
    // The published figure is for writes, so a gain in reads cannot stand in for it.
    let (best, _, [_, winner]) = largest(&[Setting::PUBLISHED.mix])?;
    let (any, setting, [old, new]) = largest(&MIXES)?;

    let published = Setting::PUBLISHED;
    let stall = |[old, new]: [&str; 2]| {
        seen.at(published, old).ratio(&seen.at(published, new), "stall_ns_per_op")
    };
    let bare = |engine| seen.of("devices", engine).with("profile", HOST);
    let mut why = format!(
        "At {published}, the in-place, copy-on-write and log-structured twins gain {}, where the \
         paper has 2.0×, 5.5× and 2.6×. There the traditional engines wait {} as long for the \
         device. With no emulation at all, the gains are {}.",
        each_pair(|pair| seen.gain(published, pair))?,
        each_pair(stall)?,
        each_pair(|[old, new]| bare(new).ratio(&bare(old), RATE))?,
    );
    let alone = |engine| seen.of("group-commit", engine).with("group_commit", 1);
    if let Some(gains) = each_pair(|[old, new]| alone(new).ratio(&alone(old), RATE)) {
        why += &format!(" With a sync for every commit they are {gains}.");
    }
    let split = |engine: &str| seen.of("time-split", engine).with("workload", published.mix);
    if let Some(shares) = each(six(), |engine| split(engine).median("recovery_share").map(percent))
    {
        why += &format!(" The share of time that goes to recovery mechanisms is: {shares}.");
    }
    why += &format!(
        " The largest gain in any mix is {} for {new} over {old} ({setting}).",
        times(any.median)
    );
    let measured = format!("up to {} write-heavy ({winner})", times(best.median));
    Some(Finding { measured, verdict: Verdict::of_gain(best, 5.5), why })
}

pub fn in_place_is_best(seen: &Evidence) -> Option<Finding> {
    let closest = |setting| {
        let lead = |rival| {
            Some((seen.at(setting, "nvm-inp").ratio(&seen.at(setting, rival), RATE)?, rival))
        };
        let leads: Vec<_> =
            six().filter(|&rival| rival != "nvm-inp").map(lead).collect::<Option<_>>()?;
        let (lead, rival) = leads.into_iter().min_by(|a, b| a.0.median.total_cmp(&b.0.median))?;
        Some((lead, rival, setting))
    };
    let cases: Vec<_> = Setting::all().map(closest).collect::<Option<_>>()?;
    let held = cases.iter().filter(|(lead, ..)| lead.median >= TIE || lead.most >= 1.0).count();
    let &(worst, rival, setting) = cases.iter().min_by(|a, b| a.0.median.total_cmp(&b.0.median))?;

    let overall = |engine: &str| {
        let rate =
            geometric_mean(Setting::all().map(|setting| seen.at(setting, engine).median(RATE)))?;
        Some(text::number((rate / 1e3).round()))
    };
    let why = format!(
        "Geometric means over all settings, in thousand txn/s: {}. It does worst at {setting}, \
         with {} of the throughput of {rival}, which waits {} as long for the device.",
        each(six(), overall)?,
        percent(worst.median),
        times(
            seen.at(setting, rival).ratio(&seen.at(setting, "nvm-inp"), "stall_ns_per_op")?.median
        ),
    );
    let measured = format!("best or tied in {held} of {} settings", cases.len());
    Some(Finding { measured, verdict: Verdict::of_cases(held, cases.len()), why })
}

pub fn latency_matters_most(seen: &Evidence) -> Option<Finding> {
    // Fastest over slowest along one axis, averaged over the other two.
    let effect = |engine: &str, along: &dyn Fn(Setting) -> Vec<Setting>| {
        geometric_mean(Setting::all().map(|setting| {
            let rates = along(setting).into_iter().map(|one| seen.at(one, engine).median(RATE));
            Spread::of(rates.collect::<Option<Vec<_>>>()?).map(|rates| rates.most / rates.least)
        }))
    };
    let effects = |engine: &str| {
        Some([
            effect(engine, &|at| LATENCIES.map(|latency| Setting { latency, ..at }).into())?,
            effect(engine, &|at| MIXES.map(|mix| Setting { mix, ..at }).into())?,
            effect(engine, &|at| SKEWS.map(|skew| Setting { skew, ..at }).into())?,
        ])
    };
    let all: Vec<[f64; 3]> = six().map(effects).collect::<Option<_>>()?;
    let held = all.iter().filter(|[latency, mix, skew]| latency > mix && latency > skew).count();
    let [latency, mix, skew] =
        [0, 1, 2].map(|axis| geometric_mean(all.iter().map(|one| Some(one[axis]))).map(times));

    let probe = |engine| {
        let on = |profile| seen.of("devices", engine).with("profile", profile);
        Some(on(HOST).ratio(&on("dram"), RATE)?.median)
    };
    let why = format!(
        "The effects of latency / mix / skew are: {}. The paper's own results move by 3.4× with the \
         mix, from 1.8× (Log) to 12× (CoW). Eight times the latency slows only the wait for the \
         device, while writes add to both the work and the wait. Emulation dilutes the effect of \
         latency, because the probe's own work is in every time: write-heavy, the engines are {} \
         as fast on the bare host as at its latency behind the probe.",
        each(six(), |engine| Some(effects(engine)?.map(times).join(" / ")))?,
        times(geometric_mean(six().map(probe))?),
    );
    let measured =
        format!("for {held} of 6 engines; latency {}, mix {}, skew {}", latency?, mix?, skew?);
    Some(Finding { measured, verdict: Verdict::of_cases(held, all.len()), why })
}

pub fn gains_shrink(seen: &Evidence) -> Option<Finding> {
    let (fast, slow) = (Setting::PUBLISHED, Setting { latency: "high", ..Setting::PUBLISHED });
    let gains = PAIRS.map(|pair| Some((seen.gain(fast, pair)?, seen.gain(slow, pair)?)));
    let gains = gains.into_iter().collect::<Option<Vec<_>>>()?;
    let surely = gains.iter().filter(|(fast, slow)| slow.most < fast.least).count();
    let maybe = gains.iter().filter(|(fast, slow)| slow.least < fast.most).count();
    let verdict = Some(Verdict::of_cases(surely, PAIRS.len()))
        .filter(|&verdict| verdict == Verdict::of_cases(maybe, PAIRS.len()))
        .unwrap_or(Verdict::Inconclusive);
    let stall =
        |[old, new]: [&str; 2]| seen.at(slow, old).ratio(&seen.at(slow, new), "stall_ns_per_op");
    let why = format!(
        "As latency grows, a gain moves towards the ratio of the two engines' waits for the device, \
         which is {} here. It shrinks only where that is below the gain at the latency of DRAM, as \
         when the traditional engine is held back by its software and not by its traffic.",
        each_pair(stall)?
    );
    let [fast, slow] = [fast, slow].map(|setting| each_pair(|pair| seen.gain(setting, pair)));
    let measured = format!("{} become {}", fast?, slow?);
    Some(Finding { measured, verdict, why })
}
