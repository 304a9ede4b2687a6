//! The claims and the headline charts, as a section for a page of documentation.

use super::Report;
use crate::Finding;

impl Report<'_> {
    pub(super) fn markdown(&self) -> String {
        let facts = |facts: Vec<(&str, String)>| {
            let fact = |(key, value): (&str, String)| format!("{} {}", escape(key), escape(&value));
            Vec::from_iter(facts.into_iter().map(fact)).join("; ")
        };
        let mut blocks = self.warnings();
        if !self.claims.is_empty() {
            blocks.push("## Claims".into());
            blocks.push(self.table());
        }
        blocks.push(format!("Settings: {}.", facts(self.settings())));
        blocks.push(format!("Machine: {}.", facts(self.machines())));
        if !self.claims.is_empty() {
            let reasons = self.claims.iter().zip(1..).map(|(claim, number)| {
                format!("{number}. {} *{}*", escape(&claim.finding.why), escape(&claim.rule))
            });
            blocks.push("## The figures behind each verdict".into());
            blocks.push(Vec::from_iter(reasons).join("\n"));
        }
        for chart in self.charts.iter().filter(|chart| chart.figure.is_headline) {
            let (title, caption) = (escape(&chart.figure.title), escape(&chart.caption()));
            blocks.push(format!("## {title}\n\n![{title}]({}.svg)\n\n{caption}", chart.path));
        }
        blocks.join("\n\n") + "\n"
    }

    fn table(&self) -> String {
        let (tuned, rule) = if self.has_tuned() { (" Tuned defaults |", "---|") } else { ("", "") };
        let mut table = format!(
            "| | Claim | Published | Measured | Verdict |{tuned}\n|--:|---|---|---|---|{rule}"
        );
        for (claim, number) in self.claims.iter().zip(1..) {
            let Finding { measured, verdict, .. } = &claim.finding;
            let cells = [&claim.claim, &claim.published, measured].map(|cell| escape(cell));
            table += &format!("\n| {number} | {} | **{verdict}** |", cells.join(" | "));
            if let Some(Finding { measured, verdict, .. }) = &claim.tuned {
                table += &format!(" {}: {verdict} |", escape(measured));
            }
        }
        table
    }
}

fn escape(text: &str) -> String {
    let escaped = |c| "\\`*[]<>|&".contains(c).then_some('\\').into_iter().chain([c]);
    crate::text::label(text, usize::MAX).chars().flat_map(escaped).collect()
}
