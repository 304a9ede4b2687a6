//! Draws a figure as SVG: a legend, and a grid of panels.
//!
//! No font is loaded, so the room for text is estimated from its length. The background is white
//! and not transparent, so that a dark page cannot swallow a chart.

mod panel;
mod scale;
mod style;

use crate::figure::{Data, Figure, Shape};
use crate::{Error, Result, Study, text};
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use scale::Scale;
use serde_json::Value;
use style::{INK, Style, block, shade};

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Drawn = Result<(), DrawingAreaErrorKind<std::io::Error>>;

/// The width of a chart for a page, and for a phone.
pub const WIDE: u32 = 960;
pub const NARROW: u32 = 420;

const PANEL_HEIGHT: u32 = 300;
const LEGEND_LINE: i32 = 24;

/// The pixels that a character of a label takes, generously.
const CHARACTER: usize = 7;

struct Chart<'a> {
    study: &'a Study,
    figure: &'a Figure,
    data: &'a Data<'a>,
}

pub fn draw(study: &Study, figure: &Figure, data: &Data, width: u32) -> Result<String> {
    let chart = Chart { study, figure, data };
    let columns = if width == WIDE { chart.columns() } else { 1 };
    let width = if columns == 1 { width.min(760) } else { width };
    let (rows, legend) = (data.panels.len().div_ceil(columns), chart.legend(width as i32));
    let top = legend.last().map_or(0, |(_, (_, y))| y + LEGEND_LINE / 2) as u32;

    let mut svg = String::new();
    let mut paint = || -> Drawn {
        let size = (width, top + PANEL_HEIGHT * rows as u32);
        let page = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        page.fill(&WHITE)?;
        for (index, (label, at)) in legend.iter().enumerate() {
            chart.draw_key(&page, index, *at)?;
            page.draw_text(label, &font(HPos::Left), (at.0 + 42, at.1))?;
        }
        let areas = page.split_vertically(top).1.split_evenly((rows, columns));
        // Panels that stand side by side on a page share a scale, on a phone too.
        let scales = data.panels.chunks(chart.columns()).flat_map(|row| {
            let spreads = row.iter().flat_map(|panel| &panel.points).map(|point| point.spread);
            let amounts = spreads.flat_map(|spread| [spread.least, spread.most]);
            vec![Scale::amounts(amounts, figure.is_logarithmic); row.len()]
        });
        for ((area, panel), y) in areas.iter().zip(&data.panels).zip(scales) {
            chart.draw_panel(&page, area, panel, &y)?;
        }
        page.present()
    };
    paint().map_err(Error::report)?;
    Ok(svg)
}

fn font(side: HPos) -> TextStyle<'static> {
    ("Helvetica, Arial, sans-serif", 16).into_font().color(&INK).pos(Pos::new(side, VPos::Center))
}

impl Chart<'_> {
    fn columns(&self) -> usize {
        let Data { xs, series, panels } = self.data;
        let last = crate::distinct(panels.iter().map(|panel| panel.settings.last())).len();
        let bars = if matches!(self.figure.shape, Shape::Lines) { 1 } else { series.len() };
        match xs.len() * bars {
            _ if panels.len() == 1 => 1,
            ..=18 if last.is_multiple_of(3) => 3,
            ..=36 => 2,
            _ => 1,
        }
    }

    /// A name that the study lists looks the same in every figure.
    fn style(&self, names: &[&Value], index: usize) -> Style {
        let listed = |name: &Value| self.study.series.iter().position(|known| name == known);
        let all: Option<Vec<usize>> = names.iter().copied().map(listed).collect();
        Style(all.map_or(if names.len() == 1 { 1 } else { index }, |all| all[index]))
    }

    /// Each entry's label and place, in as many columns as fit.
    fn legend(&self, width: i32) -> Vec<(String, (i32, i32))> {
        let labels: Vec<String> = match (&self.figure.series, &self.figure.shape) {
            (_, Shape::Stack(parts)) => parts.iter().map(|(_, label)| label.clone()).collect(),
            (None, _) => Vec::new(),
            (Some(key), _) => Vec::from_iter(self.data.series.iter().map(|&name| match name {
                Value::String(name) => name.clone(),
                other => format!("{key} {}", text::plain(other)),
            })),
        };
        let labels = Vec::from_iter(labels.iter().map(|label| text::label(label, 44)));
        let longest = labels.iter().map(|label| label.chars().count()).max().unwrap_or(0);
        let (step, count) = (70 + (longest * CHARACTER) as i32, labels.len() as i32);
        // When entries wrap, pairs stay side by side.
        let columns = if count * step <= width { count } else { width / step / 2 * 2 }.max(1);
        let left = (width - columns * step) / 2 + 8;
        let place = |n: i32| (left + n % columns * step, 16 + n / columns * LEGEND_LINE);
        labels.into_iter().zip((0..).map(place)).collect()
    }

    fn draw_key(&self, page: &Area, index: usize, (x, y): (i32, i32)) -> Drawn {
        let swatch = [(x + 16, y - 6), (x + 36, y + 6)];
        if let Shape::Stack(parts) = &self.figure.shape {
            return block(page, swatch, shade(index, parts.len()), INK);
        }
        let style = self.style(&self.data.series, index);
        if matches!(self.figure.shape, Shape::Lines) {
            style.line(page, vec![(x, y), (x + 36, y)])?;
            return style.mark(page, (x + 18, y));
        }
        block(page, swatch, style.colour(), style.dark())?;
        style.mark(page, (x + 6, y))
    }
}
