//! The results of one preset, as the claims look at them. Whatever needs a missing cell is `None`.

use super::{LATENCIES, MIXES, SKEWS};
use crate::study::driver::PAIRS;
use nvstore_study::{Results, Selection, Spread};
use std::fmt;

pub const RATE: &str = "ops_per_sec";

/// A traditional engine and its NVM-aware twin.
pub type Pair = [&'static str; 2];

pub struct Evidence<'a> {
    pub results: &'a Results,
    pub preset: &'static str,
}

/// One place in the paper's grid.
#[derive(Clone, Copy)]
pub struct Setting {
    pub mix: &'static str,
    pub skew: &'static str,
    pub latency: &'static str,
}

impl Setting {
    /// Where the paper's figures for single engines were taken.
    pub const PUBLISHED: Self = Self { mix: "write-heavy", skew: "low", latency: "dram" };

    pub fn all() -> impl Iterator<Item = Self> {
        let with = |mix| SKEWS.map(|skew| LATENCIES.map(|latency| Self { mix, skew, latency }));
        MIXES.into_iter().flat_map(with).flatten()
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}, {} skew, {} latency", self.mix, self.skew, self.latency)
    }
}

impl<'a> Evidence<'a> {
    pub fn of(&self, experiment: &str, engine: &str) -> Selection<'a> {
        self.results.of(experiment).with("preset", self.preset).with("engine", engine)
    }

    pub fn at(&self, Setting { mix, skew, latency }: Setting, engine: &str) -> Selection<'a> {
        self.of("throughput", engine)
            .with("workload", mix)
            .with("skew", skew)
            .with("profile", latency)
    }

    /// The twin's throughput over the traditional engine's.
    pub fn gain(&self, setting: Setting, [old, new]: Pair) -> Option<Spread> {
        self.at(setting, new).ratio(&self.at(setting, old), RATE)
    }
}

/// A ratio for each pair, as in "2.0×, 5.5× and 2.6×".
pub fn each_pair(ratio: impl Fn(Pair) -> Option<Spread>) -> Option<String> {
    let [inp, cow, log] = PAIRS.map(|pair| ratio(pair).map(|ratio| times(ratio.median)));
    Some(format!("{}, {} and {}", inp?, cow?, log?))
}

/// A few words on each of some engines, as in "inp 12, cow 30".
pub fn each<'a>(
    engines: impl IntoIterator<Item = &'a str>,
    words: impl Fn(&str) -> Option<String>,
) -> Option<String> {
    let phrases = engines.into_iter().map(|engine| Some(format!("{engine} {}", words(engine)?)));
    Some(phrases.collect::<Option<Vec<_>>>()?.join(", "))
}

pub fn six() -> impl Iterator<Item = &'static str> + Clone {
    PAIRS.into_iter().flatten()
}

pub fn times(ratio: f64) -> String {
    format!("{ratio:.1}×")
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

pub fn geometric_mean(ratios: impl Iterator<Item = Option<f64>>) -> Option<f64> {
    let logarithms: Vec<f64> = ratios.map(|ratio| ratio.map(f64::ln)).collect::<Option<_>>()?;
    Some((logarithms.iter().sum::<f64>() / logarithms.len() as f64).exp())
}
