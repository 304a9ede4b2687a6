//! The report as one page that needs no script, font or network.

use super::{FILES, Rendered, Report};
use crate::{Fields, Verdict, text};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use serde_json::Value;

impl Report<'_> {
    pub(super) fn html(&self) -> String {
        let study = self.study;
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (study.title) }
                    style { (PreEscaped(include_str!("style.css"))) }
                }
                body {
                    h1 { (study.title) }
                    @if !study.summary.is_empty() { p .summary { (study.summary) } }
                    @for warning in self.warnings() { p .warning { (warning) } }
                    nav {
                        @if !self.claims.is_empty() { a href="#claims" { "Claims" } }
                        a href="#figures" { "Figures" }
                        a href="#setup" { "Setup" }
                        @for file in &FILES[1..4] { a href=(file) { (file) } }
                    }
                    @if !self.claims.is_empty() { (self.claims()) }
                    h2 #figures { "Figures" }
                    @for (chart, number) in self.charts.iter().zip(1..) { (figure(chart, number)) }
                    (self.setup())
                }
            }
        };
        page.into_string()
    }

    fn claims(&self) -> Markup {
        html! {
            h2 #claims { "Claims" }
            table .claims {
                thead { tr {
                    th { "Claim" } th { "Published" } th { "Measured" } th { "Verdict" }
                    @if self.has_tuned() { th { "Tuned defaults" } }
                } }
                tbody { @for (claim, number) in self.claims.iter().zip(1..) { tr {
                    th scope="row" { a href={ "#claim-" (number) } { (number) "." } " " (claim.claim) }
                    td data-name="Published" { (claim.published) }
                    td data-name="Measured" { (claim.finding.measured) }
                    td data-name="Verdict" { (verdict(claim.finding.verdict)) }
                    @if let Some(tuned) = &claim.tuned {
                        td data-name="Tuned" { span { (tuned.measured) br; (verdict(tuned.verdict)) } }
                    }
                } } }
            }
            h3 { "The figures behind each verdict" }
            ol .reasons { @for (claim, number) in self.claims.iter().zip(1..) {
                li id={ "claim-" (number) } {
                    b { (claim.claim) "." } " " (claim.finding.why) " " span .aside { (claim.rule) }
                    @if let Some(tuned) = &claim.tuned {
                        details { summary { "With tuned defaults" } (tuned.why) }
                    }
                }
            } }
        }
    }

    fn setup(&self) -> Markup {
        let facts = |facts: Vec<(&str, String)>| {
            html! { dl { @for (key, value) in facts { dt { (key) } dd { (value) } } } }
        };
        html! {
            h2 #setup { "Setup" }
            @for paragraph in self.study.method.iter().chain(&self.caveats()) { p { (paragraph) } }
            .columns {
                section { h3 { "Machine" } (facts(self.machines())) }
                section { h3 { "Settings" } (facts(self.settings())) }
            }
            h3 { "Experiments" }
            table {
                thead { tr { th { "Name" } th { "Axes" } th .number { "Runs" } } }
                tbody { @for experiment in &self.study.plan.experiments { tr {
                    th scope="row" .name { (experiment.name) }
                    td { @for (key, values) in &experiment.axes {
                        span .axis { span .aside { (key) } " " (text::list(values)) } " "
                    } }
                    td .number { (experiment.repetitions) }
                } } }
            }
        }
    }
}

fn verdict(verdict: Verdict) -> Markup {
    let (class, sign) = match verdict {
        Verdict::Reproduced => ("holds", "●"),
        Verdict::Exceeded => ("holds", "▲"),
        Verdict::Partly => ("partly", "◐"),
        Verdict::NotReproduced => ("fails", "○"),
        Verdict::Inconclusive | Verdict::NotMeasured => ("aside", "?"),
    };
    html! { span .verdict .(class) { span aria-hidden="true" { (sign) } " " (verdict) } }
}

fn figure(chart: &Rendered, number: usize) -> Markup {
    let title = &chart.figure.title;
    html! {
        figure id={ "figure-" (number) } {
            // The chart library has escaped every label.
            .wide role="img" aria-label=(title) { (PreEscaped(&chart.wide)) }
            .narrow role="img" aria-label=(title) { (PreEscaped(&chart.narrow)) }
            figcaption { b { "Figure " (number) ". " (title) "." } " " (chart.caption()) }
            details {
                summary {
                    "Data · " a href={ (chart.path) ".svg" } { "SVG" }
                    " · " a href={ (chart.path) ".csv" } { "CSV" }
                }
                .scroll { (table(&chart.rows)) }
            }
        }
    }
}

fn table(rows: &[Fields]) -> Markup {
    let cell = |value: &Value| match value.as_f64() {
        Some(number) => html! { td .number { (text::number(number)) } },
        None => html! { td { (text::plain(value)) } },
    };
    html! {
        table {
            thead { tr { @for (key, value) in &rows[0] { th .number[value.is_number()] { (key) } } } }
            tbody { @for row in rows { tr { @for value in row.values() { (cell(value)) } } } }
        }
    }
}
