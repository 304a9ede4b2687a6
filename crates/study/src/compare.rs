//! Compares two sets of results, cell by cell.
//!
//! Cells are paired by experiment and settings. A setting that each set holds fixed is left out
//! of the pairing, since it is what the two runs were made to compare. A change counts when the
//! 95% interval of the difference of the means, by Welch's t, excludes zero.

use crate::{Error, Fields, Record, Result, Selection, distinct, store, text};
use distrs::StudentsT;
use serde::Serialize;
use serde_json::Value;
use std::collections::BTreeMap;
use std::path::Path;

/// How a second set of results differs from a first.
#[derive(Debug, Clone)]
pub struct Comparison {
    /// Each fixed setting and fact of the machine that differs, in words.
    pub conditions: Vec<String>,
    /// One for each cell that both sets have.
    pub differences: Vec<Difference>,
    /// Cells that only one set has.
    pub unpaired: usize,
}

/// One field of one cell, in both sets.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Difference {
    /// The cell's experiment.
    pub experiment: String,
    /// The settings that tell it from the others there.
    pub cell: String,
    /// The field.
    pub measure: String,
    /// Its mean in the first set.
    pub before: f64,
    /// Its mean in the second.
    pub after: f64,
    /// The difference as a percentage of `before`, unless that is zero.
    pub change_percent: Option<f64>,
    /// Half the width of that percentage's 95% interval.
    pub noise_percent: Option<f64>,
    /// Whether the difference is more than noise.
    pub verdict: Change,
}

/// What can be said of a difference.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Change {
    /// The second set's figure is higher.
    Higher,
    /// It is lower.
    Lower,
    /// The interval includes zero.
    #[serde(rename = "within noise")]
    WithinNoise,
    /// With one repetition, noise is unknown.
    #[serde(rename = "too few repetitions")]
    Unknown,
}

/// Compares one measured field of the results in two directories.
pub fn compare(before: &Path, after: &Path, measure: &str) -> Result<Comparison> {
    let sets = [store::read(before)?, store::read(after)?];
    let whole = sets.each_ref().map(|set| Selection(set.iter().collect()));
    for (set, place) in whole.iter().zip([before, after]) {
        ensure_measured(set, measure, place)?;
    }

    let mut swept: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for experiment in distinct(sets.iter().flatten().map(|record| record.cell.experiment.as_str()))
    {
        let varying = sets.iter().flat_map(|set| {
            Selection(set.iter().filter(|one| one.cell.experiment == experiment).collect())
                .varying()
        });
        swept.insert(experiment, distinct(varying));
    }

    // Keyed so that numbers sort as numbers.
    let mut samples: BTreeMap<_, [Vec<f64>; 2]> = BTreeMap::new();
    for (side, set) in sets.iter().enumerate() {
        for record in set {
            let experiment = record.cell.experiment.as_str();
            let values =
                || swept[experiment].iter().filter_map(|&key| Some((key, record.get(key)?)));
            let order = Vec::from_iter(values().map(|(_, value)| (value.as_u64(), value.as_str())));
            if let Some(sample) = record.number(measure) {
                samples.entry((experiment, order, text::pairs(values()))).or_default()[side]
                    .push(sample);
            }
        }
    }
    let cells = samples.len();
    let paired = samples.into_iter().filter(|(_, sides)| sides.iter().all(|side| !side.is_empty()));
    let differences: Vec<_> = paired
        .map(|((experiment, _, cell), [before, after])| {
            let (means, noise) = welch(&before, &after);
            let percent = |amount: f64| Some(100.0 * amount / means[0]).filter(|n| n.is_finite());
            let change = means[1] - means[0];
            let verdict = match noise {
                None => Change::Unknown,
                Some(noise) if change > noise => Change::Higher,
                Some(noise) if change < -noise => Change::Lower,
                Some(_) => Change::WithinNoise,
            };
            Difference {
                experiment: experiment.into(),
                cell,
                measure: measure.into(),
                before: means[0],
                after: means[1],
                change_percent: percent(change),
                noise_percent: noise.and_then(percent),
                verdict,
            }
        })
        .collect();
    if differences.is_empty() {
        let (before, after) = (before.display(), after.display());
        return Err(Error::Mismatch(format!("{before} and {after} have no cell in common")));
    }
    Ok(Comparison {
        conditions: conditions(&whole),
        unpaired: cells - differences.len(),
        differences,
    })
}

fn ensure_measured(set: &Selection, measure: &str, place: &Path) -> Result<()> {
    let fields = set.0.iter().flat_map(|record| &record.measured);
    let numbers =
        distinct(fields.filter(|(_, value)| value.is_number()).map(|(key, _)| key.as_str()));
    if numbers.contains(&measure) {
        return Ok(());
    }
    let has = if numbers.is_empty() { "none at all".into() } else { numbers.join(", ") };
    Err(Error::Mismatch(format!("{} has no measure {measure:?}; it has {has}", place.display())))
}

fn conditions(sets: &[Selection; 2]) -> Vec<String> {
    let places = |record: &&Record| -> [Fields; 2] {
        [record.cell.settings.clone(), record.machine.clone()]
    };
    let fields = sets.iter().flat_map(|set| &set.0).flat_map(places).flatten();
    let differs = |key: String| {
        let [before, after] = sets.each_ref().map(|set| {
            let mut values = set.values(&key);
            values.sort_by_key(|value| (value.as_u64(), Value::to_string(value)));
            if values.is_empty() { "not set".into() } else { text::list(values) }
        });
        (before != after).then(|| format!("{key}: {before} → {after}"))
    };
    distinct(fields.map(|(key, _)| key)).into_iter().filter_map(differs).collect()
}

/// Both means, and half the width of the 95% interval of their difference.
fn welch(before: &[f64], after: &[f64]) -> ([f64; 2], Option<f64>) {
    let [(mean_0, error_0, freedom_0), (mean_1, error_1, freedom_1)] =
        [before, after].map(|samples| {
            let count = samples.len() as f64;
            // Summed from the first, so that equal samples give exactly their own value.
            let mean = samples[0] + samples.iter().map(|one| one - samples[0]).sum::<f64>() / count;
            let squares: f64 = samples.iter().map(|sample| (sample - mean).powi(2)).sum();
            (mean, squares / (count - 1.0) / count, count - 1.0)
        });
    let error = error_0 + error_1;
    let freedom = error.powi(2) / (error_0.powi(2) / freedom_0 + error_1.powi(2) / freedom_1);
    let noise =
        || if error == 0.0 { 0.0 } else { StudentsT::ppf(0.975, freedom.max(1.0)) * error.sqrt() };
    ([mean_0, mean_1], (before.len() > 1 && after.len() > 1).then(noise))
}

#[cfg(test)]
mod tests {
    use super::welch;

    #[test]
    fn the_interval_is_welchs() {
        // Each variance is 1, so there are 4 degrees of freedom, for which tables give t = 2.776.
        let (means, noise) = welch(&[1.0, 2.0, 3.0], &[11.0, 12.0, 13.0]);
        assert_eq!(means, [2.0, 12.0]);
        assert!((noise.unwrap() - 2.776 * (2.0f64 / 3.0).sqrt()).abs() < 1e-3);
        assert_eq!(welch(&[0.1; 3], &[0.1; 2]), ([0.1, 0.1], Some(0.0)));
        assert_eq!(welch(&[1.0], &[2.0, 3.0]).1, None);
    }
}
