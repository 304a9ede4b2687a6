//! One kind of axis for categories, linear and logarithmic scales, each with its own ticks.

use crate::text;
use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, Ranged, ValueFormatter};
use plotters::coord::types::RangedCoordf64;
use serde_json::Value;
use std::ops::Range;

#[derive(Clone)]
pub struct Scale {
    range: Range<f64>,
    is_logarithmic: bool,
    pub ticks: Vec<(f64, String)>,
}

impl Scale {
    /// A tick for each name, evenly spaced.
    pub fn categories(names: Vec<String>) -> Self {
        let range = -0.5..names.len() as f64 - 0.5;
        Self { range, is_logarithmic: false, ticks: (0..).map(f64::from).zip(names).collect() }
    }

    /// A tick for each value at its place, if all are numbers. It is logarithmic if they are
    /// spaced more evenly so.
    pub fn numbers(values: &[&Value]) -> Option<Self> {
        let tick = |value: &&Value| Some((value.as_f64()?, text::plain(value)));
        let ticks: Vec<_> = values.iter().map(tick).collect::<Option<_>>()?;
        let spread = crate::Spread::of(ticks.iter().map(|tick| tick.0))?;
        let (least, most, middle) = (spread.least, spread.most, spread.median);
        let is_logarithmic =
            least > 0.0 && middle < (least * most).sqrt().midpoint(least.midpoint(most));
        let (factor, margin) = ((most / least).powf(0.1), (most - least) * 0.1);
        let range = if is_logarithmic {
            least / factor..most * factor
        } else {
            least - margin..most + margin
        };
        (least < most).then_some(Self { range, is_logarithmic, ticks })
    }

    /// Room for these amounts and for a marker above them.
    pub fn amounts(amounts: impl Iterator<Item = f64> + Clone, is_logarithmic: bool) -> Self {
        let label = |tick: f64| (tick, text::plain(&((tick * 1e9).round() / 1e9).into()));
        let positive = crate::Spread::of(amounts.clone().filter(|&amount| amount > 0.0));
        if let Some(positive) = positive.filter(|_| is_logarithmic) {
            let first = (positive.least / 1.2).log10().floor() as i32;
            let round = |steps: &'static [f64]| {
                (first..)
                    .flat_map(move |power| steps.iter().map(move |step| step * 10f64.powi(power)))
            };
            let below = round(&[1.0, 2.0, 5.0]).take_while(|&tick| tick <= positive.least / 1.2);
            let bottom = below.fold(10f64.powi(first), f64::max);
            let top = (positive.most * (positive.most / bottom).powf(0.1)).max(bottom * 5.0);
            let ticks = round(if top / bottom < 400.0 { &[1.0, 2.0, 5.0] } else { &[1.0] });
            let ticks = ticks
                .skip_while(|&tick| tick < bottom)
                .take_while(|&tick| tick <= top)
                .map(label)
                .collect();
            return Self { range: bottom..top, is_logarithmic, ticks };
        }
        let range = amounts.fold(0.0, f64::min) * 1.1..positive.map_or(1.0, |all| all.most * 1.1);
        let ticks = RangedCoordf64::from(range.clone()).key_points(7usize);
        Self { range, is_logarithmic: false, ticks: ticks.into_iter().map(label).collect() }
    }

    /// Where a bar starts.
    pub fn floor(&self) -> f64 {
        self.range.start.max(0.0)
    }

    pub fn shows(&self, value: f64) -> bool {
        value >= self.range.start
    }

    /// The characters in the longest label.
    pub fn widest_label(&self) -> usize {
        self.ticks.iter().map(|(_, label)| label.chars().count()).max().unwrap_or(0)
    }

    pub fn note(&self) -> &'static str {
        if self.is_logarithmic { ", log scale" } else { "" }
    }
}

impl Ranged for Scale {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, (from, to): (i32, i32)) -> i32 {
        let Range { start, end } = self.range;
        let [start, end, value] = [start, end, value.clamp(start, end)]
            .map(|number| if self.is_logarithmic { number.ln() } else { number });
        from + (f64::from(to - from) * (value - start) / (end - start)).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        let wanted = if hint.weight().allow_light_points() { 0 } else { self.ticks.len() };
        self.ticks[..wanted].iter().map(|tick| tick.0).collect()
    }

    fn range(&self) -> Range<f64> {
        self.range.clone()
    }
}

impl ValueFormatter<f64> for Scale {
    fn format_ext(&self, value: &f64) -> String {
        self.ticks
            .iter()
            .find(|tick| tick.0 == *value)
            .map(|tick| tick.1.clone())
            .unwrap_or_default()
    }
}
