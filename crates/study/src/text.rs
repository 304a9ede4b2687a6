//! Writes values for people and for spreadsheets. Whatever a name holds, it stays text.

use crate::{Fields, distinct};
use serde_json::Value;
use std::borrow::Cow;

/// Rows as CSV, with a column for every field that any of them has.
pub fn csv(rows: &[Fields]) -> csv::Result<String> {
    let columns = distinct(rows.iter().flat_map(Fields::keys));
    let mut bytes = Vec::new();
    let mut writer = csv::Writer::from_writer(&mut bytes);
    if !rows.is_empty() {
        writer.write_record(columns.iter().map(|column| inert(column).into_owned()))?;
    }
    for row in rows {
        writer.write_record(columns.iter().map(|&column| match row.get(column) {
            None | Some(Value::Null) => String::new(),
            Some(Value::String(text)) => inert(text).into(),
            Some(other) => other.to_string(),
        }))?;
    }
    writer.flush()?;
    drop(writer);
    Ok(String::from_utf8_lossy(&bytes).into())
}

/// Text that a spreadsheet will not run as a formula.
pub fn inert(text: &str) -> Cow<'_, str> {
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']);
    if is_formula { format!("'{text}").into() } else { text.into() }
}

/// A number to three significant digits, or whole with its thousands separated.
pub fn number(value: f64) -> String {
    if value.fract() != 0.0 && value.abs() < 999.5 {
        let decimals = (2.0 - (value.abs() * 1.0005).log10().floor()).clamp(0.0, 9.0) as usize;
        return format!("{value:.decimals$}");
    }
    let digits = format!("{:.0}", value.abs());
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    format!("{}{}", if value < 0.0 { "-" } else { "" }, Vec::from_iter(groups).join(","))
}

/// A value without quotes.
pub fn plain(value: &Value) -> String {
    match (value, value.as_f64()) {
        (Value::String(text), _) => text.clone(),
        (Value::Null, _) => "unknown".into(),
        (_, Some(whole)) if whole.fract() == 0.0 && whole.abs() < 1e15 => number(whole),
        (other, _) => other.to_string(),
    }
}

pub(crate) fn list<'a>(values: impl IntoIterator<Item = &'a Value>) -> String {
    let values = Vec::from_iter(values);
    // Commas between thousands would pass for those between values.
    let item = |value: &&Value| {
        if value.is_number() && values.len() > 1 { value.to_string() } else { plain(value) }
    };
    Vec::from_iter(values.iter().map(item)).join(", ")
}

pub(crate) fn pairs<'a>(pairs: impl Iterator<Item = (&'a str, &'a Value)>) -> String {
    let pair = |(key, value): (&str, &Value)| match value {
        Value::String(text) => format!("{key}={text}"),
        other => format!("{key}={other}"),
    };
    Vec::from_iter(pairs.map(pair)).join(" ")
}

/// One line of at most `limit` characters, with none that XML forbids.
pub(crate) fn label(text: &str, limit: usize) -> String {
    let is_forbidden = |c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}');
    let shown = Vec::from_iter(text.chars().map(|c| if is_forbidden(c) { ' ' } else { c }));
    if shown.len() <= limit {
        return shown.into_iter().collect();
    }
    // Names that are alike differ at one end or the other.
    let (head, tail) = (limit / 2, limit.saturating_sub(1) / 2);
    shown[..head].iter().chain(&['…']).chain(&shown[shown.len() - tail..]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_three_digits() {
        let shown = [0.0, 0.01234, 1.5, 9.999, 123.4, 999.7, -1234567.8, 16.0].map(number);
        assert_eq!(shown, ["0", "0.0123", "1.50", "10.0", "123", "1,000", "-1,234,568", "16"]);
    }

    #[test]
    fn a_label_is_one_short_line() {
        assert_eq!(label("a\u{0}b\nc", 9), "a b c");
        assert_eq!(label("profiles/slow-é.toml", 9), "prof…toml");
    }
}
