//! The report as text, for a terminal or for a page of the docs.

use super::{Format, Line, Report, Results, is_engine, rounded};
use crate::cells::Suite;
use bytesize::ByteSize;
use comfy_table::{CellAlignment, Table, presets};
use nvstore::EngineKind;
use std::collections::BTreeSet;
use std::ops::Range;

const LEGEND: &str = "Figures are medians of the rounds, ± half their range. Each measurement has a \
    time limit, so a slow store does only the first of the operations. A dagger (†) marks a load \
    that reached it; if other work follows, the rest was loaded in bulk, untimed. Loads, full \
    scans, import, export and check count records; other rates count operations.";

/// The columns from `first_figure` on are aligned to the right.
fn table(
    format: Format,
    titles: Vec<String>,
    rows: Vec<Vec<String>>,
    first_figure: usize,
) -> String {
    let mut table = Table::new();
    let style = if format == Format::Markdown { presets::ASCII_MARKDOWN } else { presets::NOTHING };
    table.load_style(style).set_header(titles).add_rows(rows);
    for column in table.column_iter_mut().skip(first_figure) {
        column.set_cell_alignment(CellAlignment::Right);
    }
    table.trim_fmt()
}

fn list(title: &str, items: impl IntoIterator<Item = impl AsRef<str>>) -> Option<String> {
    let items = String::from_iter(items.into_iter().map(|item| format!("\n- {}", item.as_ref())));
    (!items.is_empty()).then(|| format!("{title}:\n{items}"))
}

impl Report {
    pub(super) fn tables(&self, format: Format) -> String {
        let settings = [
            format!("command: `{}`", self.command),
            format!("rounds: {}", self.settings.rounds),
            format!("cache: {}", ByteSize(self.settings.cache)),
        ];
        let machine = self.machine.iter().map(|(name, fact)| format!("{name}: {fact}"));
        let mut parts = Vec::from_iter(list("Run", settings.into_iter().chain(machine)));
        parts.push(LEGEND.into());
        parts.extend(self.cells.iter().map(|results| results.table(format)));
        parts.extend(self.targets(format));
        parts.extend(EngineKind::ALL.iter().filter_map(|engine| self.tally(&engine.to_string())));
        parts.extend(list("Skipped", &self.skipped));
        parts.extend(list("FAILED", &self.failures));
        parts.join("\n\n")
    }

    fn targets(&self, format: Format) -> Option<String> {
        let verdicts = self.verdicts();
        let met = verdicts.iter().filter(|verdict| verdict.met == Some(true)).count();
        let title = format!("### Targets: {met} of {} met", verdicts.len());
        let rows = Vec::from_iter(verdicts.into_iter().map(|verdict| {
            let measured = verdict.measured.map(|spread| spread.to_string()).unwrap_or_default();
            let word = verdict.met.map_or("not measured", |met| if met { "met" } else { "MISSED" });
            vec![verdict.engine, verdict.work, verdict.target, measured, word.into()]
        }));
        let titles = ["engine", "work", "target", "measured", "verdict"].map(String::from).into();
        (!rows.is_empty()).then(|| format!("{title}\n\n{}", table(format, titles, rows, 3)))
    }

    /// How an engine stands against the best peer, over all rates of the wide suite.
    fn tally(&self, engine: &str) -> Option<String> {
        let mut leads = Vec::new();
        for Results { name, lines, .. } in self.cells.iter().filter(|it| it.suite == Suite::Wide) {
            let lead = |line| Line::lead(line, engine).map(|lead| (lead.1.median, lead.0, line));
            leads.extend(lines.iter().filter_map(lead).map(|lead| (name, lead)));
        }
        leads.sort_by(|one, other| one.1.0.total_cmp(&other.1.0));
        let below = |bound| leads.partition_point(|lead| lead.1.0 < bound);
        let (all, close, behind) = (leads.len(), below(2.0), below(1.0));
        let named = |range: Range<usize>| {
            leads[range].iter().map(|(cell, (lead, peer, Line { name, .. }))| {
                format!("{cell}: {name}, {}× {peer}", rounded(*lead))
            })
        };
        let ahead = all - close;
        let title = format!(
            "### Wide: {engine} is at 2× the best peer or more in {ahead} of {all}, \
             and behind in {behind}"
        );
        let lists = [list("Behind", named(0..behind)), list("Below 2×", named(behind..close))];
        (all > 0).then(|| lists.into_iter().flatten().fold(title, |all, list| all + "\n\n" + &list))
    }
}

impl Results {
    fn table(&self, format: Format) -> String {
        let has_lead = |store: &&String| self.lines.iter().any(|line| line.lead(store).is_some());
        let engines: BTreeSet<_> =
            self.stores.iter().filter(|store| is_engine(store)).filter(has_lead).collect();
        let default = EngineKind::default().to_string();
        let engine = engines.get(&default).or(engines.first());
        let row = |line: &Line| {
            let figure = |store: &String| {
                let cut = line.name.ends_with("load") && line.cut_short.contains(store);
                let mark = if cut { "†" } else { "" };
                line.of(store).map_or("skipped".into(), |spread| format!("{mark}{spread}"))
            };
            let lead = engine.map(|engine| match line.lead(engine) {
                Some((peer, lead)) => format!("{lead} {peer}"),
                None => String::new(),
            });
            let names = [line.name.clone(), line.unit.to_string()];
            names.into_iter().chain(lead).chain(self.stores.iter().map(figure)).collect()
        };
        let titles = ["work".into(), "unit".into()]
            .into_iter()
            .chain(engine.map(|engine| format!("{engine} ÷ best peer")))
            .chain(self.stores.clone());
        let rows = self.lines.iter().map(row).collect();
        let figures = table(format, titles.collect(), rows, 2 + engine.iter().len());
        format!("### {}: {}\n\n{figures}", self.name, self.data)
    }
}
