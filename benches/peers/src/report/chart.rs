//! The headline chart: a panel of bars for each kind of work.
//!
//! It has a white background of its own, so a dark page cannot swallow it, and nvstore's bar
//! differs from the peers' in darkness and not only in hue.

use super::{Line, Report, is_peer, rounded};
use anyhow::{Result, ensure};
use nvstore::EngineKind;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

/// A cell, a line, and the panel's title.
const PANELS: [(&str, &str, &str); 6] = [
    ("main", "reads", "Reads"),
    ("main", "50% updates", "50% updates"),
    ("main", "90% updates", "90% updates"),
    ("main", "load", "Load, one commit per insert"),
    ("main", "scans of 50", "Scans of 50 records"),
    ("small", "reads", "Reads, 16 B keys, 100 B values"),
];

const OURS: RGBColor = RGBColor(16, 62, 120);
const PEER: RGBColor = RGBColor(178, 184, 192);
const FONT: &str = "sans-serif";

impl Report {
    pub fn chart(&self) -> Result<String> {
        let measured = |&(cell, line, title): &(_, _, _)| Some((self.line(cell, line)?, title));
        let panels = Vec::from_iter(PANELS.iter().filter_map(measured));
        let main = self.cells.iter().find(|results| results.name == "main");
        ensure!(main.is_some() && !panels.is_empty(), "the chart needs rates of the cell `main`");
        let data = main.map_or("", |main| &main.data);
        let filesystem = self.machine.get("filesystem").map_or("?", String::as_str);
        let rounds = self.settings.rounds;
        let note = format!(
            "{data}, on {filesystem}. One thread, a sync for each commit. Median and range of \
             {rounds} rounds."
        );

        let (mut svg, rows) = (String::new(), panels.len().div_ceil(3));
        let size = (960, 30 + 250 * rows as u32);
        let page = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        page.fill(&WHITE)?;
        let (body, foot) = page.split_vertically(size.1 - 30);
        foot.draw_text(&note, &(FONT, 16).into(), (12, 8))?;
        for (area, (line, title)) in body.split_evenly((rows, 3)).iter().zip(panels) {
            panel(area, line, title)?;
        }
        page.present()?;
        drop((body, foot, page));
        Ok(svg)
    }
}

fn panel(area: &DrawingArea<SVGBackend, Shift>, line: &Line, title: &str) -> Result<()> {
    let (default, mut bars) = (EngineKind::default().to_string(), Vec::new());
    // A peer with several setups is shown at its fastest.
    for name in line.rounds.keys().filter(|store| is_peer(store) && !store.contains('+')) {
        let best = line.best(|store| store.split('+').next() == Some(name));
        bars.extend(
            best.and_then(|best| line.of(best)).map(|spread| (name.as_str(), spread, PEER)),
        );
    }
    bars.extend(line.of(&default).map(|spread| ("nvstore", spread, OURS)));
    bars.sort_by(|one, other| one.1.median.total_cmp(&other.1.median));

    let widest = bars.iter().map(|bar| bar.1.most).fold(f64::MIN_POSITIVE, f64::max);
    let mut chart = ChartBuilder::on(area)
        .caption(title, (FONT, 19, FontStyle::Bold))
        .margin(10)
        .x_label_area_size(42)
        .y_label_area_size(70)
        .build_cartesian_2d(0.0..widest * 1.22, -0.5..bars.len() as f64 - 0.5)?;
    chart
        .configure_mesh()
        .disable_mesh()
        .x_labels(4)
        .y_labels(0)
        .x_label_formatter(&|rate| rate.to_string())
        .x_desc("thousand operations per second")
        .label_style((FONT, 15))
        .draw()?;
    let text = |side| TextStyle::from((FONT, 16)).pos(Pos::new(side, VPos::Center));
    for (place, (name, spread, colour)) in bars.into_iter().enumerate() {
        let (y, plot) = (place as f64, chart.plotting_area());
        plot.draw(&Rectangle::new([(0.0, y - 0.36), (spread.median, y + 0.36)], colour.filled()))?;
        plot.draw(&PathElement::new([(spread.least, y), (spread.most, y)], BLACK))?;
        let figure = Text::new(rounded(spread.median), (5, 0), text(HPos::Left));
        plot.draw(&(EmptyElement::at((spread.most, y)) + figure))?;
        let name = Text::new(name.to_owned(), (-6, 0), text(HPos::Right));
        plot.draw(&(EmptyElement::at((0.0, y)) + name))?;
    }
    Ok(())
}
