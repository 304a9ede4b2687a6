//! Writes everything that a study delivers, from its results alone.

mod html;
mod markdown;

use crate::store::replace;
use crate::{Claim, Error, Fields, Figure, Plan, Record, Result, Results, chart, distinct, text};
use serde_json::Value;
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

/// What [`Study::write`] writes beside its charts.
pub(crate) const FILES: [&str; 5] =
    ["report.html", "results.json", "results.csv", "claims.json", "claims.md"];

const CHARTS: &str = "charts";

/// A plan, and how to present its results.
pub struct Study {
    /// The report's heading.
    pub title: String,
    /// A paragraph below it.
    pub summary: String,
    /// Paragraphs on how the cells are measured.
    pub method: Vec<String>,
    /// What is measured.
    pub plan: Plan,
    /// The charts, in order. One with no data is left out.
    pub figures: Vec<Figure>,
    /// Names of series that keep one colour and marker throughout. They are styled in pairs,
    /// light and then dark, so list a baseline just before its rival.
    pub series: Vec<String>,
    /// What an x axis calls a setting, with its unit, if not by its key. Under `key=value`, what
    /// ticks and panels call that value.
    pub labels: BTreeMap<String, String>,
    /// Judges a paper's claims.
    pub claims: fn(&Results) -> Vec<Claim>,
}

/// All that a page shows.
struct Report<'a> {
    study: &'a Study,
    results: &'a Results,
    claims: &'a [Claim],
    charts: Vec<Rendered<'a>>,
}

struct Rendered<'a> {
    figure: &'a Figure,
    /// Its files, from the report's directory and without an extension.
    path: String,
    wide: String,
    narrow: String,
    rows: Vec<Fields>,
}

impl Study {
    /// A study with no figures and no claims yet.
    pub fn new(title: &str, plan: Plan) -> Self {
        Self {
            title: title.into(),
            summary: String::new(),
            method: Vec::new(),
            plan,
            figures: Vec::new(),
            series: Vec::new(),
            labels: BTreeMap::new(),
            claims: |_| Vec::new(),
        }
    }

    /// Writes `report.html`, `results.json`, `results.csv`, `claims.json`, `claims.md`, and each
    /// chart with its data in `charts`. Returns the claims.
    pub fn write(&self, results: &Results, directory: &Path) -> Result<Vec<Claim>> {
        let write = |name: &str, contents: &str| replace(&directory.join(name), contents);
        let json = |rows: Vec<Fields>| format!("{:#}\n", Value::from(rows));
        let csv = |rows: &[Fields]| text::csv(rows).map_err(Error::report);

        let folder = directory.join(CHARTS);
        fs::create_dir_all(&folder).map_err(Error::io("create", &folder))?;
        let mut charts = Vec::new();
        for figure in &self.figures {
            let Some(data) = figure.data(results) else { continue };
            let name = format!("{}-{}", self.plan.name, figure.name);
            let path =
                format!("{CHARTS}/{}", name.replace(|c: char| !c.is_ascii_alphanumeric(), "-"));
            let draw = |width| chart::draw(self, figure, &data, width);
            let (wide, narrow, rows) =
                (draw(chart::WIDE)?, draw(chart::NARROW)?, figure.rows(&data));
            write(&format!("{path}.svg"), &wide)?;
            write(&format!("{path}.csv"), &csv(&rows)?)?;
            charts.push(Rendered { figure, path, wide, narrow, rows });
        }

        let (claims, rows) = ((self.claims)(results), results.records.iter().map(Record::row));
        let (report, rows) =
            (Report { study: self, results, claims: &claims, charts }, Vec::from_iter(rows));
        let (table, judged) = (csv(&rows)?, json(claims.iter().map(Claim::row).collect()));
        let contents = [report.html(), json(rows), table, judged, report.markdown()];
        FILES.iter().zip(contents).try_for_each(|(name, contents)| write(name, &contents))?;
        Ok(claims)
    }
}

impl Report<'_> {
    /// Each fact of the machines, with all the values that it took.
    fn machines(&self) -> Vec<(&str, String)> {
        let machines = distinct(self.results.records.iter().map(|record| &record.machine));
        let fact = |key| text::list(distinct(machines.iter().filter_map(|one| one.get(key))));
        let keys = distinct(machines.iter().flat_map(|machine| machine.keys()));
        keys.into_iter().map(|key| (key.as_str(), fact(key))).collect()
    }

    fn settings(&self) -> Vec<(&str, String)> {
        self.study
            .plan
            .settings
            .iter()
            .map(|(key, value)| (key.as_str(), text::plain(value)))
            .collect()
    }

    /// What a reader must know before trusting the figures.
    fn warnings(&self) -> Vec<String> {
        let Results { records, planned } = self.results;
        let missing = planned - records.len();
        let incomplete =
            format!("Incomplete: {missing} of {planned} cells have not been measured.");
        let is_debug = !self.results.all().with("build", "debug").0.is_empty();
        let debug = "Measured with a debug build, so the times mean little.".to_owned();
        (missing > 0).then_some(incomplete).into_iter().chain(is_debug.then_some(debug)).collect()
    }

    /// The cells' own notes and reasons for being skipped.
    fn caveats(&self) -> Vec<String> {
        let caveat = |record: &Record| match &record.skipped {
            Some(reason) => Some(format!("Skipped: {reason}")),
            None => record.get("note").map(|note| format!("Note: {}", text::plain(note))),
        };
        let all = Vec::from_iter(self.results.records.iter().filter_map(caveat));
        let counted = |caveat: &String| match all.iter().filter(|&other| other == caveat).count() {
            1 => format!("{caveat} (1 cell)."),
            cells => format!("{caveat} ({cells} cells)."),
        };
        distinct(&all).into_iter().map(counted).collect()
    }

    fn has_tuned(&self) -> bool {
        self.claims.iter().any(|claim| claim.tuned.is_some())
    }
}

impl Rendered<'_> {
    fn caption(&self) -> String {
        let repetitions = self.rows.iter().filter_map(|row| row.get("repetitions")?.as_u64()).max();
        let statistic = match repetitions.unwrap_or(1) {
            1 => "One run each.".into(),
            runs if self.figure.parts().is_empty() => {
                format!("Median of {runs} runs; error bars span all of them.")
            }
            runs => format!("Mean of {runs} runs; error bars span their totals."),
        };
        format!("{} {statistic}", self.figure.caption).trim().into()
    }
}
