//! The results of a run, and the comparisons that are drawn from them.

mod chart;
mod tables;
mod targets;

use crate::cells::{Cell, Suite};
use crate::settings::Settings;
use crate::system;
use anyhow::Result;
use clap::ValueEnum;
use nvstore::EngineKind;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Table,
    Markdown,
    Json,
}

/// Only for a rate is more better.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Unit {
    #[serde(rename = "thousand/s")]
    Rate,
    #[serde(rename = "ms")]
    Millis,
    #[serde(rename = "µs")]
    Micros,
    #[serde(rename = "×")]
    Ratio,
    #[serde(rename = "bytes/record")]
    BytesPerRecord,
    #[serde(rename = "per commit")]
    PerCommit,
}

impl fmt::Display for Unit {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(out)
    }
}

/// One measurement.
#[derive(Serialize, Deserialize)]
pub struct Figure {
    pub name: String,
    pub unit: Unit,
    pub value: f64,
    /// The time ran out before the operations did.
    pub cut_short: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Report {
    command: String,
    machine: BTreeMap<String, String>,
    settings: Settings,
    cells: Vec<Results>,
    pub skipped: BTreeSet<String>,
    pub failures: Vec<String>,
}

/// Of one cell.
#[derive(Serialize, Deserialize)]
struct Results {
    suite: Suite,
    name: String,
    data: String,
    stores: Vec<String>,
    lines: Vec<Line>,
}

/// One figure, for every store.
#[derive(Serialize, Deserialize)]
struct Line {
    name: String,
    unit: Unit,
    rounds: BTreeMap<String, Vec<f64>>,
    cut_short: BTreeSet<String>,
}

fn is_engine(store: &str) -> bool {
    store.parse::<EngineKind>().is_ok()
}

fn is_peer(store: &str) -> bool {
    !is_engine(store.trim_end_matches(crate::stores::COUNTED))
}

impl Line {
    fn of(&self, store: &str) -> Option<Spread> {
        Spread::of(self.rounds.get(store)?.iter().copied())
    }

    /// The store with the highest median, among those that `counts`.
    fn best(&self, counts: impl Fn(&str) -> bool) -> Option<&str> {
        let stores = self.rounds.keys().filter(|store| counts(store));
        let medians = stores.filter_map(|store| Some((store, self.of(store)?.median)));
        medians.max_by(|one, other| one.1.total_cmp(&other.1)).map(|best| best.0.as_str())
    }

    /// Divides round by round, since figures that were taken close together share their drift.
    fn ratio(&self, store: &str, line: &Self, other: &str) -> Option<Spread> {
        let pairs = self.rounds.get(store)?.iter().zip(line.rounds.get(other)?);
        Spread::of(pairs.map(|(own, other)| own / other))
    }

    /// The fastest peer, and an engine's rate over that peer's.
    fn lead(&self, engine: &str) -> Option<(&str, Spread)> {
        let best = self.best(is_peer).filter(|_| self.unit == Unit::Rate)?;
        Some((best, self.ratio(engine, self, best)?))
    }
}

impl Report {
    pub fn new(settings: &Settings) -> Self {
        Self {
            command: std::env::args()
                .skip(1)
                .fold("nvstore-peers".into(), |all, arg| all + " " + &arg),
            machine: system::machine(&settings.dir, &settings.disk_dir),
            settings: settings.clone(),
            cells: Vec::new(),
            skipped: BTreeSet::new(),
            failures: Vec::new(),
        }
    }

    pub fn begin(&mut self, cell: &Cell, stores: &[String]) {
        let (name, data, stores) = (cell.name.clone(), cell.describe(), stores.to_vec());
        self.cells.push(Results { suite: cell.suite, name, data, stores, lines: Vec::new() });
    }

    fn lines_mut(&mut self, cell: &Cell) -> &mut Vec<Line> {
        let results = self.cells.iter_mut().find(|results| results.name == cell.name);
        &mut results.expect("the cell was begun").lines
    }

    pub fn record(&mut self, cell: &Cell, store: &str, figure: Figure) {
        let (lines, Figure { name, unit, value, cut_short }) = (self.lines_mut(cell), figure);
        let at = lines.iter().position(|line| line.name == name).unwrap_or_else(|| {
            lines.push(Line { name, unit, rounds: BTreeMap::new(), cut_short: BTreeSet::new() });
            lines.len() - 1
        });
        lines[at].rounds.entry(store.into()).or_default().push(value);
        lines[at].cut_short.extend(cut_short.then(|| store.into()));
    }

    /// A store that fails loses the figures that it had in the cell.
    pub fn fail(&mut self, cell: &Cell, store: &str, error: &anyhow::Error) {
        self.lines_mut(cell).iter_mut().for_each(|line| drop(line.rounds.remove(store)));
        self.failures.push(format!("{store}, in {}: {error:#}", cell.name));
    }

    fn line(&self, cell: &str, name: &str) -> Option<&Line> {
        let results = self.cells.iter().find(|results| results.name == cell)?;
        results.lines.iter().find(|line| line.name == name)
    }

    pub fn render(&self, format: Format) -> Result<String> {
        if format != Format::Json {
            return Ok(self.tables(format));
        }
        let mut json = serde_json::to_value(self)?;
        json["targets"] = serde_json::to_value(self.verdicts())?;
        Ok(serde_json::to_string_pretty(&json)?)
    }
}

/// The middle and the ends of one figure over all rounds.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
struct Spread {
    median: f64,
    least: f64,
    most: f64,
}

impl Spread {
    fn of(figures: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut sorted = Vec::from_iter(figures);
        sorted.sort_by(f64::total_cmp);
        let last = sorted.len().checked_sub(1)?;
        let median = sorted[last / 2].midpoint(sorted[last.div_ceil(2)]);
        Some(Self { median, least: sorted[0], most: sorted[last] })
    }
}

/// Three significant digits or so.
fn rounded(figure: f64) -> String {
    let decimals = [100.0, 10.0].iter().filter(|&&bound| figure < bound).count();
    format!("{figure:.decimals$}")
}

impl fmt::Display for Spread {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}", rounded(self.median))?;
        if self.least < self.most {
            write!(out, " ±{:.0}%", 100.0 * (self.most - self.least) / (self.most + self.least))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spread_has_the_true_median() {
        let spread = Spread { median: 2.0, least: 1.0, most: 9.0 };
        assert_eq!(Spread::of([9.0, 1.0, 2.0]), Some(spread));
        assert_eq!(Spread::of([9.0, 1.0, 2.0, 4.0]), Some(Spread { median: 3.0, ..spread }));
    }

    #[test]
    fn a_lead_is_over_the_fastest_peer_and_never_over_another_engine() {
        let rates = [("nvm-inp", 12.0), ("inp", 20.0), ("lmdb", 3.0), ("lmdb+writemap", 4.0)];
        let rounds = rates.map(|(store, rate)| (store.into(), vec![rate])).into();
        let line = Line { name: "reads".into(), unit: Unit::Rate, rounds, cut_short: [].into() };
        let (peer, lead) = line.lead("nvm-inp").unwrap();
        assert_eq!((peer, lead.median), ("lmdb+writemap", 3.0));
    }
}
