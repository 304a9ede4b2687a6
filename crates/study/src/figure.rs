//! What a chart shows, and the data that it takes from the results.
//!
//! A figure names the setting along its x axis, and perhaps one that tells its series apart. Any
//! other setting that varies makes a panel for each value, so a point is only ever made of
//! repetitions of one cell.

use crate::{Fields, Record, Results, Selection, Spread, distinct, fields};
use serde_json::{Value, json};

/// A measured field, as an axis shows it.
#[derive(Debug, Clone)]
pub struct Measure {
    field: String,
    pub(crate) label: String,
    unit: f64,
}

/// One chart of one experiment.
#[derive(Debug, Clone)]
pub struct Figure {
    pub(crate) name: String,
    pub(crate) title: String,
    pub(crate) caption: String,
    pub(crate) shape: Shape,
    pub(crate) x: String,
    pub(crate) series: Option<String>,
    pub(crate) measure: Measure,
    pub(crate) is_logarithmic: bool,
    pub(crate) is_headline: bool,
    experiment: String,
    only: Fields,
    baseline: Option<Value>,
}

#[derive(Debug, Clone)]
pub(crate) enum Shape {
    Bars,
    Lines,
    /// The field and the label of each part.
    Stack(Vec<(String, String)>),
}

/// A figure's numbers.
pub(crate) struct Data<'a> {
    pub xs: Vec<&'a Value>,
    /// The values of the series' setting. With no such setting there is one, and it is null.
    pub series: Vec<&'a Value>,
    pub panels: Vec<Panel<'a>>,
}

pub(crate) struct Panel<'a> {
    pub settings: Vec<(&'a str, &'a Value)>,
    pub points: Vec<Point>,
}

pub(crate) struct Point {
    /// Indexes of [`Data::xs`] and [`Data::series`].
    pub x: usize,
    pub series: usize,
    /// Of a stack, the sum of its parts.
    pub spread: Spread,
    /// The mean of each part, since medians do not add up.
    pub parts: Vec<f64>,
}

impl Measure {
    /// The label should name the unit.
    pub fn new(field: &str, label: &str) -> Self {
        Self { field: field.into(), label: label.into(), unit: 1.0 }
    }

    /// Shows the field divided by `unit`.
    pub fn in_units_of(self, unit: f64) -> Self {
        Self { unit, ..self }
    }
}

impl Figure {
    /// Bars of a measure of an experiment, grouped by the setting `x`. `name` is for its files.
    pub fn bars(name: &str, title: &str, experiment: &str, x: &str, measure: Measure) -> Self {
        Self {
            name: name.into(),
            title: title.into(),
            caption: String::new(),
            shape: Shape::Bars,
            x: x.into(),
            series: None,
            measure,
            is_logarithmic: false,
            is_headline: false,
            experiment: experiment.into(),
            only: Fields::new(),
            baseline: None,
        }
    }

    /// As [`Figure::bars`], with lines. Numbers along `x` are placed to scale.
    pub fn lines(name: &str, title: &str, experiment: &str, x: &str, measure: Measure) -> Self {
        Self { shape: Shape::Lines, ..Self::bars(name, title, experiment, x, measure) }
    }

    /// Splits each bar into these fields, given with their labels. The measure gives only its
    /// label and unit, and there are no series.
    pub fn stacked<'a>(self, parts: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let parts = parts.into_iter().map(|(field, label)| (field.into(), label.into()));
        Self { shape: Shape::Stack(parts.collect()), series: None, ..self }
    }

    /// Draws a series for each value of a setting.
    pub fn series(self, key: &str) -> Self {
        Self { series: Some(key.into()), ..self }
    }

    /// Divides each series by this one, repetition by repetition.
    pub fn relative_to(self, series: impl Into<Value>) -> Self {
        Self { baseline: Some(series.into()), ..self }
    }

    /// Takes only the cells in which a setting has this value.
    pub fn only(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.only.insert(key.into(), value.into());
        self
    }

    /// Makes the y axis logarithmic. Zeros are then in the data and not in the chart.
    pub fn logarithmic(self) -> Self {
        Self { is_logarithmic: true, ..self }
    }

    /// Adds sentences after the title.
    pub fn caption(self, caption: &str) -> Self {
        Self { caption: caption.into(), ..self }
    }

    /// Shows it in `claims.md` too.
    pub fn headline(self) -> Self {
        Self { is_headline: true, ..self }
    }

    /// `None` if no cell has its measure.
    pub(crate) fn data<'a>(&self, results: &'a Results) -> Option<Data<'a>> {
        let narrow =
            |cells: Selection<'a>, (key, value): (&str, &Value)| cells.with(key, value.clone());
        let only = self.only.iter().map(|(key, value)| (key.as_str(), value));
        let mut cells = only.fold(results.of(&self.experiment), narrow);
        cells.0.retain(|record| self.value(record).is_some());

        let xs = cells.values(&self.x);
        let series = self.series.as_ref().map_or(vec![&Value::Null], |key| cells.values(key));
        let mut keys = cells.varying();
        keys.retain(|&key| key != self.x && Some(key) != self.series.as_deref());
        let settings_of = |record: &&'a Record| {
            Vec::from_iter(keys.iter().filter_map(|&key| Some((key, record.get(key)?))))
        };
        let panel = |settings: Vec<(&'a str, &'a Value)>| {
            let (cells, mut points) =
                (settings.iter().copied().fold(cells.clone(), narrow), Vec::new());
            for (x, &at) in xs.iter().enumerate() {
                let cells = cells.with(&self.x, at.clone());
                points.extend(series.iter().enumerate().filter_map(|(series, name)| {
                    let (spread, parts) = self.point(&cells, name)?;
                    Some(Point { x, series, spread, parts })
                }));
            }
            Panel { settings, points }
        };
        let panels =
            Vec::from_iter(distinct(cells.0.iter().map(settings_of)).into_iter().map(panel));
        panels.iter().any(|panel| !panel.points.is_empty()).then_some(Data { xs, series, panels })
    }

    fn point(&self, cells: &Selection, series: &Value) -> Option<(Spread, Vec<f64>)> {
        let of = |name: &Value| {
            self.series.as_ref().map_or(cells.clone(), |key| cells.with(key, name.clone()))
        };
        let ours = of(series);
        let spread = match &self.baseline {
            Some(baseline) => ours.ratio(&of(baseline), &self.measure.field)?,
            None => Spread::of(ours.0.iter().filter_map(|record| self.value(record)))?,
        };
        let mean = |(field, _): &(String, String)| {
            let sum: f64 = ours.0.iter().filter_map(|record| record.number(field)).sum();
            sum / ours.0.len() as f64 / self.measure.unit
        };
        Some((spread, self.parts().iter().map(mean).collect()))
    }

    fn value(&self, record: &Record) -> Option<f64> {
        let value = match &self.shape {
            Shape::Stack(parts) => parts.iter().map(|(field, _)| record.number(field)).sum(),
            _ => record.number(&self.measure.field),
        };
        Some(value? / self.measure.unit)
    }

    pub(crate) fn parts(&self) -> &[(String, String)] {
        if let Shape::Stack(parts) = &self.shape { parts } else { &[] }
    }

    /// A row for each point.
    pub(crate) fn rows(&self, data: &Data) -> Vec<Fields> {
        let row = |panel: &Panel, point: &Point| {
            let series = self.series.as_deref().map(|key| (key, data.series[point.series]));
            let settings = panel.settings.iter().copied().chain([(&*self.x, data.xs[point.x])]);
            let mut row: Fields =
                settings.chain(series).map(|(key, value)| (key.into(), value.clone())).collect();
            row.insert("measure".into(), json!(self.measure.label));
            row.extend(fields(point.spread));
            let parts = self.parts().iter().zip(&point.parts);
            row.extend(parts.map(|((_, label), mean)| (label.clone(), json!(mean))));
            row
        };
        let rows =
            |panel: &Panel| Vec::from_iter(panel.points.iter().map(|point| row(panel, point)));
        data.panels.iter().flat_map(rows).collect()
    }
}
