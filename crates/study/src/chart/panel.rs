//! Draws one panel: its axes, and its bars, stacks or lines with their error bars.

use super::scale::Scale;
use super::style::{INK, block, shade};
use super::{Area, CHARACTER, Chart, Drawn, font};
use crate::figure::{Panel, Point, Shape};
use crate::{Spread, text};
use plotters::prelude::*;
use plotters::style::text_anchor::HPos;

const GRID: RGBColor = RGBColor(228, 228, 228);

/// The part of a category's width that its bars fill.
const FILL: f64 = 0.84;

/// Gives the pixel of the page for a point of the panel.
type Place<'a> = &'a dyn Fn(f64, f64) -> (i32, i32);

impl Chart<'_> {
    pub(super) fn draw_panel(&self, page: &Area, area: &Area, panel: &Panel, y: &Scale) -> Drawn {
        let (figure, xs, width) = (self.figure, &self.data.xs, area.dim_in_pixel().0 as usize);
        let name = |key: &str, value| {
            let plain = text::plain(value);
            self.study.labels.get(&format!("{key}={plain}")).cloned().unwrap_or(plain)
        };
        let numbers = Scale::numbers(xs).filter(|_| matches!(figure.shape, Shape::Lines));
        let x = numbers
            .unwrap_or_else(|| Scale::categories(xs.iter().map(|x| name(&figure.x, x)).collect()));
        let left = 34 + y.widest_label() * CHARACTER;

        let settings =
            panel.settings.iter().map(|(key, value)| format!("{key}: {}", name(key, value)));
        let title = text::label(&Vec::from_iter(settings).join("  ·  "), (width - 20) / CHARACTER);
        let bold = TextStyle {
            font: font(HPos::Center).font.style(FontStyle::Bold),
            ..font(HPos::Center)
        };
        area.draw_text(&title, &bold, ((width + left) as i32 / 2 - 8, 16))?;

        let mut axes = ChartBuilder::on(area)
            .margin(6)
            .margin_top(if title.is_empty() { 12 } else { 30 })
            .margin_right(14)
            .x_label_area_size(50)
            .y_label_area_size(left as u32)
            .build_cartesian_2d(x.clone(), y.clone())?;
        let x_label = self.study.labels.get(&figure.x).unwrap_or(&figure.x);
        axes.configure_mesh()
            .disable_x_mesh()
            .bold_line_style(GRID)
            .axis_style(INK)
            .label_style(font(HPos::Center))
            .x_label_formatter(&|_| String::new())
            .x_desc(text::label(&format!("{x_label}{}", x.note()), 60))
            .y_desc(text::label(&format!("{}{}", figure.measure.label, y.note()), 48))
            .draw()?;
        let place = |x: f64, y: f64| axes.backend_coord(&(x, y));

        // Labels that would touch take turns on two lines.
        let room = width.saturating_sub(left + 20) / xs.len() * 10 / 9 / CHARACTER;
        let lines = if x.widest_label() > room { 2 } else { 1 };
        for (index, (tick, label)) in x.ticks.iter().enumerate() {
            let (across, down) =
                (place(*tick, 0.0).0, axes.plotting_area().get_pixel_range().1.end);
            let at = (across, down + if lines == 1 { 15 } else { 12 + 13 * (index % 2) as i32 });
            page.draw_text(&text::label(label, (room * lines).max(3)), &font(HPos::Center), at)?;
        }

        let shown =
            Vec::from_iter(panel.points.iter().filter(|point| y.shows(point.spread.median)));
        match figure.shape {
            Shape::Lines => self.draw_lines(page, &shown, &x, &place),
            _ => shown.iter().try_for_each(|point| self.draw_bar(page, point, y.floor(), &place)),
        }
    }

    fn draw_bar(&self, page: &Area, point: &Point, floor: f64, place: Place) -> Drawn {
        let series = self.data.series.len() as f64;
        let width = (FILL / series).min(0.6);
        let middle = point.x as f64 + (point.series as f64 - (series - 1.0) / 2.0) * width;
        let corners = |from, to| {
            let (left, right) =
                (place(middle - width / 2.0, to), place(middle + width / 2.0, from));
            [(left.0 + 1, left.1), (right.0 - 1, right.1)]
        };
        let style = match self.figure.series {
            Some(_) => self.style(&self.data.series, point.series),
            None => self.style(&self.data.xs, point.x),
        };
        if point.parts.is_empty() {
            block(page, corners(floor, point.spread.median), style.colour(), style.dark())?;
        }
        let mut base = floor;
        for (index, part) in point.parts.iter().enumerate().filter(|(_, part)| **part > 0.0) {
            block(page, corners(base, base + part), shade(index, point.parts.len()), INK)?;
            base += part;
        }
        error_bar(page, middle, point.spread, INK, place)?;
        let (x, y) = place(middle, point.spread.most);
        style.mark(page, (x, y - 10))
    }

    fn draw_lines(&self, page: &Area, points: &[&Point], x: &Scale, place: Place) -> Drawn {
        let at = |point: &Point| place(x.ticks[point.x].0, point.spread.median);
        let style = |series| self.style(&self.data.series, series);
        for series in 0..self.data.series.len() {
            let ours = points.iter().filter(|point| point.series == series);
            let mut path = Vec::from_iter(ours.map(|point| at(point)));
            path.sort();
            style(series).line(page, path)?;
        }
        points.iter().try_for_each(|point| {
            error_bar(page, x.ticks[point.x].0, point.spread, style(point.series).dark(), place)?;
            style(point.series).mark(page, at(point))
        })
    }
}

fn error_bar(page: &Area, at: f64, spread: Spread, colour: RGBColor, place: Place) -> Drawn {
    let ((x, low), (_, high)) = (place(at, spread.least), place(at, spread.most));
    if low == high {
        return Ok(());
    }
    let path = [(x - 3, low), (x + 3, low), (x, low), (x, high), (x - 3, high), (x + 3, high)];
    // A long one would be lost on a dark bar.
    if low - high > 3 {
        page.draw(&PathElement::new(path, WHITE.mix(0.75).stroke_width(3)))?;
    }
    page.draw(&PathElement::new(path, colour))
}
