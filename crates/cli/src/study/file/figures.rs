//! The figures of a user's study: those that the file asks for, or else a usual few.

use super::{Axes, EXPERIMENT, Source};
use crate::Result;
use crate::study::measures::{self, MEASURES};
use nvstore_study::Figure;
use serde::Deserialize;
use serde_json::Value;
use toml::Spanned;

const USUAL: [&str; 4] = ["ops_per_sec", "p99_ns", "stores_per_op", "footprint"];

/// Measures that are taken only when a setting asks.
const OPTIONAL: [(&str, &str); 3] = [
    ("recovery_ms", "since_checkpoint"),
    ("time_split", "time_split"),
    ("hottest_line_writes", "wear"),
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    measure: Spanned<String>,
    title: Option<String>,
    x: Option<Spanned<String>>,
    series: Option<Spanned<String>>,
    #[serde(default)]
    log: bool,
}

pub fn choose(source: &Source, requests: &[Request], axes: &Axes) -> Result<Vec<Figure>> {
    let values = |key: &str| axes.iter().find(|axis| axis.0 == key).map_or(&[][..], |axis| &axis.1);
    let is_on = |key: &str| values(key).iter().any(|value| *value != false);
    let swept = axes.iter().filter(|(key, values)| key != "engine" && values.len() > 1);
    let swept = Vec::from_iter(swept.map(|(key, _)| key.as_str()).chain(["engine"]));

    let figure = |number: usize,
                  measure: &str,
                  title: Option<&str>,
                  x: Option<&str>,
                  series: Option<&str>| {
        let shown = measures::named(measure).expect("the measure was checked");
        let first = swept.iter().copied().find(|&key| Some(key) != series).unwrap_or("engine");
        let x = x.unwrap_or(if shown.parts.is_empty() { first } else { "engine" });
        let is_numeric = values(x).len() > 1 && values(x).iter().all(Value::is_number);
        let draw = if is_numeric { Figure::lines } else { Figure::bars };
        let figure = draw(
            &format!("{number}-{measure}"),
            title.unwrap_or(shown.title),
            EXPERIMENT,
            x,
            shown.measure(),
        );
        match series.or((x != "engine").then_some("engine")) {
            _ if !shown.parts.is_empty() => figure.stacked(shown.parts.iter().copied()),
            Some(series) => figure.series(series),
            None => figure,
        }
        .headline()
    };
    if requests.is_empty() {
        let asked =
            OPTIONAL.iter().filter(|(_, setting)| is_on(setting)).map(|(measure, _)| *measure);
        let all = USUAL.into_iter().chain(asked).zip(1..);
        return Ok(all
            .map(|(measure, number)| figure(number, measure, None, None, None))
            .collect());
    }

    let refuse =
        |word: &Spanned<String>, cause: String| Err(source.refuse(Some(word.span().start), cause));
    let requested = |(request, number): (&Request, usize)| {
        let Request { measure, title, x, series, log } = request;
        let name = measure.get_ref().as_str();
        let Some(shown) = measures::named(name) else {
            let names = MEASURES.map(|measure| measure.name).join(", ");
            return refuse(measure, format!("unknown measure {name:?}; choose from {names}"));
        };
        if let Some((_, setting)) =
            OPTIONAL.iter().find(|(one, setting)| *one == name && !is_on(setting))
        {
            return refuse(measure, format!("{name} is measured only if {setting} is set"));
        }
        if !shown.parts.is_empty() && (*log || series.is_some()) {
            return refuse(
                measure,
                format!("{name} is drawn as stacks, which take neither series nor log"),
            );
        }
        if let Some(key) =
            [x, series].into_iter().flatten().find(|key| !swept.contains(&key.get_ref().as_str()))
        {
            return refuse(
                key,
                format!("{:?} is not swept; choose from {}", key.get_ref(), swept.join(", ")),
            );
        }
        if let Some(key) = series.as_ref().filter(|_| x == series) {
            return refuse(key, format!("{} is both x and series", key.get_ref()));
        }
        let [x, series] = [x, series].map(|key| key.as_ref().map(|key| key.get_ref().as_str()));
        let figure = figure(number, name, title.as_deref(), x, series);
        Ok(if *log { figure.logarithmic() } else { figure })
    };
    requests.iter().zip(1..).map(requested).collect()
}
