//! What is to be measured.
//!
//! A cell's id is a hash of what it is, and not of where it stands. So a plan can gain
//! repetitions, values and experiments and keep the cells that it had.

use crate::{Fields, text};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::str::FromStr;
use twox_hash::XxHash3_64;

/// The experiments of a study.
#[derive(Debug, Clone)]
pub struct Plan {
    pub(crate) name: String,
    pub(crate) settings: Fields,
    pub(crate) experiments: Vec<Experiment>,
    /// A setting and a value of it, and what that value stands for.
    meanings: Vec<(String, String, Value)>,
}

/// Every combination of the values of some axes, several times over.
#[derive(Debug, Clone)]
pub struct Experiment {
    pub(crate) name: String,
    pub(crate) repetitions: u32,
    pub(crate) axes: Vec<(String, Vec<Value>)>,
}

/// One measurement.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Cell {
    /// The same on every machine, and different for any other cell.
    pub id: String,
    /// The name of its plan.
    pub study: String,
    /// The name of its experiment.
    pub experiment: String,
    /// From zero.
    pub repetition: u32,
    /// The plan's settings, and one value of each axis.
    pub settings: Fields,
}

/// One of several parts of a plan that together hold each cell once.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Shard {
    index: usize,
    count: usize,
}

impl Plan {
    /// An empty plan. The name starts the names of its charts' files.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            settings: Fields::new(),
            experiments: Vec::new(),
            meanings: Vec::new(),
        }
    }

    /// Gives every cell a setting, unless its experiment has an axis of that name.
    pub fn set(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.settings.insert(key.into(), value.into());
        self
    }

    /// Says what a value stands for, such as the contents of a file that it names. That becomes the
    /// setting `"KEY VALUE"` of the cells that have the value, and of no others.
    pub fn explain(mut self, key: &str, value: &str, meaning: impl Into<Value>) -> Self {
        self.meanings.push((key.into(), value.into(), meaning.into()));
        self
    }

    /// Adds an experiment.
    pub fn experiment(mut self, experiment: Experiment) -> Self {
        self.experiments.push(experiment);
        self
    }

    /// Every cell. Repetitions are far apart, so that their spread shows the machine's drift.
    pub fn cells(&self) -> Vec<Cell> {
        self.shard(Shard::ALL)
    }

    /// The cells of a shard. Those that differ only in the last axis are the ones compared, so
    /// they stay on one machine unless that would leave a shard empty. Each repetition moves them
    /// to the next, so that a difference between machines shows in the spread.
    pub fn shard(&self, Shard { index, count }: Shard) -> Vec<Cell> {
        let repetitions = self.experiments.iter().map(|one| one.repetitions).max().unwrap_or(0);
        let mut rounds = Vec::from_iter((0..repetitions).map(|repetition| self.groups(repetition)));
        if rounds.first().is_some_and(|groups| groups.len() < count) {
            let mut groups = rounds.concat();
            if groups.len() < count {
                groups = groups.concat().into_iter().map(|cell| vec![cell]).collect();
            }
            rounds = vec![groups];
        }
        let placed = (0..).zip(rounds).flat_map(|(first, groups)| (first..).zip(groups));
        placed.filter(|(place, _)| place % count == index).flat_map(|(_, cells)| cells).collect()
    }

    /// The cells of one repetition, in groups that differ only in the last axis.
    fn groups(&self, repetition: u32) -> Vec<Vec<Cell>> {
        let mut groups = Vec::new();
        for experiment in self.experiments.iter().filter(|one| repetition < one.repetitions) {
            let cells = experiment.combinations(&self.settings).into_iter();
            let cells = cells.map(|settings| self.cell(experiment, repetition, settings));
            let width = experiment.axes.last().map_or(1, |(_, values)| values.len().max(1));
            groups.extend(Vec::from_iter(cells).chunks(width).map(<[Cell]>::to_vec));
        }
        groups
    }

    fn meanings_in(&self, settings: &Fields) -> Fields {
        let used = self
            .meanings
            .iter()
            .filter(|(key, value, _)| settings.get(key).is_some_and(|own| own == value));
        used.map(|(key, value, meaning)| (format!("{key} {value}"), meaning.clone())).collect()
    }

    fn cell(&self, experiment: &Experiment, repetition: u32, mut settings: Fields) -> Cell {
        settings.extend(self.meanings_in(&settings));
        let identity =
            json!([self.name, experiment.name, repetition, BTreeMap::from_iter(&settings)]);
        let id = format!("{:016x}", XxHash3_64::oneshot(identity.to_string().as_bytes()));
        Cell {
            id,
            study: self.name.clone(),
            experiment: experiment.name.clone(),
            repetition,
            settings,
        }
    }

    /// The cell's experiment, and its value on each axis that has several.
    pub fn describe(&self, cell: &Cell) -> String {
        let experiments = self.experiments.iter().filter(|one| one.name == cell.experiment);
        let swept = experiments.flat_map(|one| &one.axes).filter(|(_, values)| values.len() > 1);
        let values = swept.filter_map(|(key, _)| Some((key.as_str(), cell.settings.get(key)?)));
        format!("{} #{} {}", cell.experiment, cell.repetition + 1, text::pairs(values))
    }

    /// What sets a cell that is not in this plan apart from those that are.
    pub(crate) fn objection(&self, cell: &Cell) -> String {
        if cell.study != self.name {
            return format!("they are of the study {:?}, not {:?}", cell.study, self.name);
        }
        let Some(experiment) = self.experiments.iter().find(|one| one.name == cell.experiment)
        else {
            return format!("this study has no experiment {:?}", cell.experiment);
        };
        let meanings = self.meanings_in(&cell.settings);
        let shared = self
            .settings
            .iter()
            .chain(&meanings)
            .map(|(key, value)| (key, std::slice::from_ref(value)));
        let axes = experiment.axes.iter().map(|(key, values)| (key, &values[..]));
        let allowed = BTreeMap::from_iter(shared.chain(axes));
        let differs = |key: &String| {
            let (theirs, ours) = (cell.settings.get(key), allowed.get(key));
            let agree = theirs.zip(ours).is_some_and(|(theirs, ours)| ours.contains(theirs));
            let theirs = theirs.map_or("not set".into(), text::plain);
            let ours = ours.map_or("not set".into(), |ours| text::list(*ours));
            (!agree).then(|| format!("{key} is {theirs} there and {ours} here"))
        };
        let setting = cell.settings.keys().chain(allowed.keys().copied()).find_map(differs);
        setting.unwrap_or_else(|| {
            format!("they have more repetitions than {}", experiment.repetitions)
        })
    }
}

impl Cell {
    /// A setting that is text, or else the empty text.
    pub fn text(&self, key: &str) -> &str {
        self.settings.get(key).and_then(Value::as_str).unwrap_or_default()
    }

    /// A setting that is a whole number.
    pub fn count(&self, key: &str) -> Option<u64> {
        self.settings.get(key)?.as_u64()
    }

    /// The setting `seed`, plus the repetition.
    pub fn seed(&self) -> u64 {
        self.count("seed").unwrap_or(0).wrapping_add(self.repetition.into())
    }
}

impl Experiment {
    /// An experiment of one cell, repeated.
    pub fn new(name: &str, repetitions: u32) -> Self {
        Self { name: name.into(), repetitions, axes: Vec::new() }
    }

    /// Sweeps a setting. The last axis varies fastest: make it the one that is compared.
    pub fn axis<V: Into<Value>>(mut self, key: &str, values: impl IntoIterator<Item = V>) -> Self {
        self.axes.push((key.into(), crate::distinct(values.into_iter().map(Into::into))));
        self
    }

    /// Fixes a setting.
    pub fn set(self, key: &str, value: impl Into<Value>) -> Self {
        self.axis(key, [value])
    }

    /// How many cells it has, without listing them.
    pub fn size(&self) -> u64 {
        let lengths = self.axes.iter().map(|(_, values)| values.len() as u64);
        lengths.fold(self.repetitions.into(), u64::saturating_mul)
    }

    fn combinations(&self, shared: &Fields) -> Vec<Fields> {
        self.axes.iter().fold(vec![shared.clone()], |so_far, (key, values)| {
            let with = |mut settings: Fields, value: &Value| {
                settings.insert(key.clone(), value.clone());
                settings
            };
            let extend =
                |settings: Fields| values.iter().map(move |value| with(settings.clone(), value));
            so_far.into_iter().flat_map(extend).collect()
        })
    }
}

impl Shard {
    /// The whole plan.
    pub const ALL: Self = Self { index: 0, count: 1 };
}

/// `I/N`, where `I` is from 1 to `N`.
impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (number, count) = text.split_once('/')?;
            let (number, count) =
                (number.trim().parse::<usize>().ok()?, count.trim().parse().ok()?);
            (1..=count).contains(&number).then(|| Self { index: number - 1, count })
        };
        parse().ok_or("use I/N with I from 1 to N, such as 1/4")
    }
}
