//! A user's own study: a TOML file of settings to fix and axes to sweep.
//!
//! All of it is checked before anything runs, and each fault is named with its line.

mod figures;

use super::settings::{CACHE_LIMIT, KEYS, Settings, Size, is_built_in};
use super::{Args, MOST_REPETITIONS, driver};
use crate::{Error, Result, choices, profiles};
use nvstore_emulator::{PAPER_DRAM_NS, Profile};
use nvstore_engine_core::EngineSpec;
use nvstore_study::{Experiment, Plan, Study};
use nvstore_ycsb::Workload;
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::Path;
use toml::Spanned;

const EXPERIMENT: &str = "sweep";

/// Far more than any study, so that naming a huge file by mistake is only a syntax error.
const FILE_LIMIT: u64 = 1 << 20;
const MOST_CELLS: u64 = 20_000;

type Table = BTreeMap<Spanned<String>, toml::Value>;
type Axes = Vec<(String, Vec<Value>)>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    title: Option<String>,
    summary: Option<String>,
    repetitions: Option<Spanned<i64>>,
    #[serde(default)]
    settings: Table,
    #[serde(default)]
    axes: Table,
    #[serde(default)]
    figure: Vec<figures::Request>,
}

struct Source<'a> {
    path: &'a Path,
    text: String,
    known: &'a [EngineSpec],
}

pub fn study(path: &Path, args: &Args, known: &[EngineSpec]) -> Result<Study> {
    let source = Source { path, text: read(path)?, known };
    let file: File = toml::from_str(&source.text).map_err(|error| {
        let cause = error.message().replace("i64", "a whole number");
        source.refuse(error.span().map(|span| span.start), cause)
    })?;
    let repetitions = match &file.repetitions {
        Some(given) => source.repetitions(given)?,
        None => args.repetitions(),
    };
    let repetitions = if args.quick { repetitions.min(args.repetitions()) } else { repetitions };

    let mut axes = source.axes(&file)?;
    let figures = figures::choose(&source, &file.figure, &axes)?;
    apply_flags(&mut axes, args, known)?;
    let mut plan = Plan::new("study");
    for (_, values) in axes.iter().filter(|(key, _)| key == "profile") {
        // What a profile's file says is part of what a cell is, or an edit would go unnoticed.
        for name in values.iter().filter_map(Value::as_str).filter(|name| !is_built_in(name)) {
            let profile = profiles::choose(&[name.into()])?.remove(0).at(PAPER_DRAM_NS);
            let figures = format!("{profile:?}").replace(':', "");
            let figures = figures.trim_start_matches("Profile { ").trim_end_matches(" }");
            plan = plan.explain("profile", name, figures);
        }
    }
    let mut experiment = Experiment::new(EXPERIMENT, args.repetitions.unwrap_or(repetitions));
    for (key, values) in axes {
        match &values[..] {
            [only] if key != "engine" => plan = plan.set(&key, only.clone()),
            _ => experiment = experiment.axis(&key, values),
        }
    }
    if experiment.size() > MOST_CELLS {
        let cause = format!("its axes make {} cells; use at most {MOST_CELLS}", experiment.size());
        return Err(source.refuse(None, cause));
    }
    let (plan, mut cache) = (plan.experiment(experiment), usize::MAX);
    for cell in plan.cells().iter().filter(|cell| cell.repetition == 0) {
        let settings = Settings::read(&cell.settings, known);
        cache = cache.min(settings.map_err(|cause| source.refuse(None, cause))?.scaled_cache);
    }
    // A cache that grew with the data would hide what a sweep over sizes is meant to show.
    let plan = plan.set(CACHE_LIMIT, cache);

    let title =
        file.title.unwrap_or_else(|| path.file_stem().unwrap_or_default().display().to_string());
    let mut study = driver::study(&title, plan, known);
    study.method.push(
        "Unless the study or a profile's file sets it, the modelled cache is 2 MiB or, if less, \
         scaled_cache_bytes: at most 1/32 of the smallest partition's data, so that latency \
         matters in a small run too. Each row of the results gives its cache_bytes."
            .into(),
    );
    Ok(Study { summary: file.summary.unwrap_or_default(), figures, ..study })
}

fn read(path: &Path) -> Result<String> {
    let text = std::fs::File::open(path).and_then(|file| io::read_to_string(file.take(FILE_LIMIT)));
    text.map_err(|cause| {
        Error::Usage(match cause.kind() {
            io::ErrorKind::NotFound => {
                format!("unknown study {path:?}; name a built-in one (see --help), or a TOML file that exists")
            }
            _ => format!("cannot read {} as UTF-8 text: {cause}", path.display()),
        })
    })
}

/// Lets flags override the file, fills in what neither gives, and puts the engines last.
fn apply_flags(axes: &mut Axes, args: &Args, known: &[EngineSpec]) -> Result<()> {
    let size = Size::of(args);
    let engines = args.engine.as_ref().map(|names| choices::engines(names, known)).transpose()?;
    let names = driver::in_pairs(engines.as_deref().unwrap_or(known)).into_iter().map(Value::from);
    for (key, values, is_forced) in [
        ("records", vec![size.records.into()], false),
        ("ops", vec![size.ops.into()], false),
        ("threads", vec![size.threads.into()], false),
        ("seed", vec![args.seed().into()], args.seed.is_some()),
        ("engine", names.collect(), engines.is_some()),
    ] {
        let given = axes.iter().position(|axis| axis.0 == key).map(|index| axes.remove(index).1);
        axes.push((key.into(), given.filter(|_| !is_forced).unwrap_or(values)));
    }
    // A sweep over sizes keeps its proportions.
    for (key, values) in axes.iter_mut().filter(|_| args.quick) {
        let limit = match key.as_str() {
            "records" => Size::QUICK.records,
            "ops" | "since_checkpoint" => Size::QUICK.ops,
            _ => continue,
        };
        let largest = values.iter().filter_map(Value::as_u64).fold(limit, u64::max);
        let shrink = |size: u64| Value::from((size * limit).div_ceil(largest));
        *values = values.iter().filter_map(Value::as_u64).map(shrink).collect();
    }
    Ok(())
}

impl Source<'_> {
    fn refuse(&self, offset: Option<usize>, cause: impl std::fmt::Display) -> Error {
        let line =
            offset.map(|end| self.text.bytes().take(end).filter(|&b| b == b'\n').count() + 1);
        let place = line.map(|line| format!(", line {line}")).unwrap_or_default();
        Error::Usage(format!("{}{place}: {cause}", self.path.display()))
    }

    fn repetitions(&self, given: &Spanned<i64>) -> Result<u32> {
        let count = u32::try_from(*given.get_ref()).ok();
        count.filter(|count| (1..=MOST_REPETITIONS).contains(count)).ok_or_else(|| {
            let cause = format!("repetitions is {}; use 1 to {MOST_REPETITIONS}", given.get_ref());
            self.refuse(Some(given.span().start), cause)
        })
    }

    /// Settings and axes alike, in the file's order. A setting is an axis of one value.
    fn axes(&self, file: &File) -> Result<Axes> {
        if file.axes.is_empty() {
            return Err(self.refuse(None, "there is nothing to sweep; add [axes] with a list such as engine = [\"inp\", \"nvm-inp\"]"));
        }
        let mut entries = Vec::from_iter(file.settings.iter().chain(&file.axes));
        entries.sort_by_key(|(key, _)| key.span().start);
        let mut axes = Axes::new();
        for (key, given) in entries {
            let (at, key) = (Some(key.span().start), key.get_ref().as_str());
            let is_fixed = file.settings.contains_key(key);
            let values = match self.values(key, given).map_err(|cause| self.refuse(at, cause))? {
                _ if axes.iter().any(|axis| axis.0 == key) => {
                    Err("is in both [settings] and [axes]")
                }
                values if values.is_empty() => Err("has no values"),
                values if is_fixed && values.len() > 1 => {
                    Err("has several values; move it to [axes]")
                }
                values => Ok(values),
            };
            axes.push((
                key.into(),
                values.map_err(|cause| self.refuse(at, format!("{key} {cause}")))?,
            ));
        }
        Ok(axes)
    }

    fn values(&self, key: &str, given: &toml::Value) -> Result<Vec<Value>> {
        if !KEYS.iter().any(|(known, _)| *known == key) {
            let keys = KEYS.map(|(key, _)| key).join(", ");
            return Err(Error::Usage(format!("unknown setting {key:?}; choose from {keys}")));
        }
        let mut values = Vec::new();
        for value in given.as_array().map_or(std::slice::from_ref(given), Vec::as_slice) {
            let is_all = value.as_str().is_some_and(|name| name.trim().eq_ignore_ascii_case("all"));
            let spelled: Vec<Value> = match key {
                "engine" if is_all => {
                    driver::in_pairs(self.known).into_iter().map(Value::from).collect()
                }
                "workload" if is_all => Workload::NAMES.map(Value::from).into(),
                "profile" if is_all => Profile::NAMES.map(Value::from).into(),
                _ => vec![self.value(key, value)?],
            };
            for value in spelled {
                if values.contains(&value) {
                    return Err(Error::Usage(format!("{key} has {value} twice")));
                }
                values.push(value);
            }
        }
        Ok(values)
    }

    fn value(&self, key: &str, given: &toml::Value) -> Result<Value> {
        let value = match given.as_float() {
            // As in 1e6.
            Some(number) if number.fract() == 0.0 && (0.0..1e15).contains(&number) => {
                (number as u64).into()
            }
            _ => serde_json::to_value(given).map_err(Error::usage)?,
        };
        let value = Settings::check(key, &value, self.known)?;
        match value.as_str().filter(|name| key == "profile" && !is_built_in(name)) {
            Some(name) => profiles::choose(&[name.into()]).map(|_| value.clone()),
            None => Ok(value),
        }
    }
}
