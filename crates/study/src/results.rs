//! Measured cells, and how figures and claims pick from them.

use crate::{Cell, Fields, distinct, fields};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// A cell and what came of it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// What was asked for.
    pub cell: Cell,
    /// What was found. Empty if the cell was skipped.
    pub measured: Fields,
    /// Why nothing could be measured.
    pub skipped: Option<String>,
    /// Where, and by which program.
    pub machine: Fields,
}

/// The cells of a plan that have been measured or skipped.
#[derive(Debug, Clone)]
pub struct Results {
    /// In the plan's order.
    pub records: Vec<Record>,
    /// How many there are when the study is complete.
    pub planned: usize,
}

/// Some of the records.
#[derive(Debug, Clone)]
pub struct Selection<'a>(pub(crate) Vec<&'a Record>);

/// A figure over its repetitions.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Spread {
    /// The middle value.
    pub median: f64,
    /// The lowest.
    pub least: f64,
    /// The highest.
    pub most: f64,
    /// How many there were.
    pub repetitions: usize,
}

impl Record {
    /// A setting, or else a measurement, or else a fact of the machine. Null counts as absent.
    pub fn get(&self, key: &str) -> Option<&Value> {
        let places = [&self.cell.settings, &self.measured, &self.machine];
        places.into_iter().find_map(|place| place.get(key)).filter(|value| !value.is_null())
    }

    /// A field that is a number.
    pub fn number(&self, key: &str) -> Option<f64> {
        self.get(key)?.as_f64()
    }

    /// Everything in one flat row.
    pub(crate) fn row(&self) -> Fields {
        let Cell { id, study, experiment, repetition, settings } = &self.cell;
        let head =
            json!({"id": id, "study": study, "experiment": experiment, "repetition": repetition});
        let (mut row, skipped) = (fields(head), fields(json!({"skipped": self.skipped})));
        for (key, value) in
            [settings, &self.measured, &skipped, &self.machine].into_iter().flatten()
        {
            row.entry(key).or_insert_with(|| value.clone());
        }
        row
    }
}

impl Results {
    /// Every record.
    pub fn all(&self) -> Selection<'_> {
        Selection(self.records.iter().collect())
    }

    /// The records of one experiment.
    pub fn of(&self, experiment: &str) -> Selection<'_> {
        Selection(
            self.records.iter().filter(|record| record.cell.experiment == experiment).collect(),
        )
    }
}

impl<'a> Selection<'a> {
    /// Those in which a field has this value.
    pub fn with(&self, key: &str, value: impl Into<Value>) -> Self {
        let value = value.into();
        Self(self.0.iter().copied().filter(|record| record.get(key) == Some(&value)).collect())
    }

    /// The values that a field takes, in order.
    pub fn values(&self, key: &str) -> Vec<&'a Value> {
        distinct(self.0.iter().filter_map(|record| record.get(key)))
    }

    /// A field over all these records, which should be repetitions of one cell.
    pub fn spread(&self, field: &str) -> Option<Spread> {
        Spread::of(self.0.iter().filter_map(|record| record.number(field)))
    }

    /// The median of [`Selection::spread`].
    pub fn median(&self, field: &str) -> Option<f64> {
        self.spread(field).map(|spread| spread.median)
    }

    /// A field over the same field of another cell, repetition by repetition.
    pub fn ratio(&self, other: &Self, field: &str) -> Option<Spread> {
        Spread::of(self.0.iter().filter_map(|ours| {
            let theirs = other.0.iter().find(|one| one.cell.repetition == ours.cell.repetition)?;
            Some(ours.number(field)? / theirs.number(field)?)
        }))
    }

    /// The settings that differ among these records.
    pub(crate) fn varying(&self) -> Vec<&'a str> {
        let keys = distinct(self.0.iter().flat_map(|record| record.cell.settings.keys()));
        let varies = |key: &&str| {
            self.0
                .iter()
                .any(|one| one.cell.settings.get(*key) != self.0[0].cell.settings.get(*key))
        };
        keys.into_iter().map(String::as_str).filter(varies).collect()
    }
}

impl Spread {
    /// Of the samples that are finite, if any are.
    pub fn of(samples: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut sorted: Vec<f64> = samples.into_iter().filter(|one| one.is_finite()).collect();
        sorted.sort_by(f64::total_cmp);
        let (least, most, repetitions) = (*sorted.first()?, *sorted.last()?, sorted.len());
        let median = sorted[(repetitions - 1) / 2].midpoint(sorted[repetitions / 2]);
        Some(Self { median, least, most, repetitions })
    }
}
