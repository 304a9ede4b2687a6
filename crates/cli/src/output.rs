//! Prints rows of results as a table, JSON or CSV.
//!
//! A row is a JSON object. JSON and CSV carry every field; a table shows the chosen [`Column`]s.

use crate::{Error, Result};
use comfy_table::{CellAlignment, Table, presets};
use nvstore_study::text::csv;
use serde_json::Value;
use std::fmt::Display;
use std::io::{self, Write};

pub use nvstore_study::text::inert;
pub use nvstore_study::{Fields as Row, fields};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
    Csv,
}

/// A column's text for a row, if the row has its fields.
type Cell = dyn Fn(&Row) -> Option<String>;

/// One column of a table.
pub struct Column {
    title: &'static str,
    alignment: CellAlignment,
    cell: Box<Cell>,
}

impl Column {
    /// A field of text.
    pub fn text(title: &'static str, field: &'static str) -> Self {
        let cell = Box::new(move |row: &Row| row.get(field)?.as_str().map(printable));
        Self { title, alignment: CellAlignment::Left, cell }
    }

    /// A field that is true or false.
    pub fn yes_or_no(title: &'static str, field: &'static str) -> Self {
        let word = |is_true| if is_true { "yes" } else { "NO" }.to_owned();
        let cell = Box::new(move |row: &Row| row.get(field)?.as_bool().map(word));
        Self { title, alignment: CellAlignment::Left, cell }
    }

    /// A numeric field, as `show` writes it.
    pub fn number(title: &'static str, field: &'static str, show: fn(f64) -> String) -> Self {
        let cell = Box::new(move |row: &Row| row.get(field)?.as_f64().map(show));
        Self { title, alignment: CellAlignment::Right, cell }
    }

    /// One numeric field divided by another.
    pub fn ratio(title: &'static str, field: &'static str, by: &'static str) -> Self {
        let cell = Box::new(move |row: &Row| {
            Some(figure(row.get(field)?.as_f64()? / row.get(by)?.as_f64()?))
        });
        Self { title, alignment: CellAlignment::Right, cell }
    }
}

/// Prints results. A table leaves out the columns that no row fills.
pub fn print(format: Format, columns: &[Column], rows: &[Row]) -> Result<()> {
    emit(&match format {
        Format::Table => table(columns, rows),
        Format::Json => format!("{:#}\n", Value::from(rows.to_vec())),
        Format::Csv => csv(rows).map_err(|cause| Error::cannot("write CSV", cause))?,
    })
}

/// Prints a line that belongs with the results: above a table, or aside from JSON and CSV.
pub fn caption(format: Format, line: impl Display) -> Result<()> {
    if format == Format::Table {
        return emit(&format!("{}\n", printable(&line.to_string())));
    }
    note(line);
    Ok(())
}

/// Prints one line to standard error. If that is closed, there is nobody to tell.
pub fn note(line: impl Display) {
    let _ = writeln!(io::stderr(), "{}", printable(&line.to_string()));
}

/// Prints text to standard output.
pub fn emit(text: &str) -> Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(text.as_bytes()).and_then(|()| out.flush()).or_else(unless_closed)
}

/// Standard output, for results that are written piece by piece. The caller flushes it.
pub fn stream() -> impl Write {
    io::BufWriter::with_capacity(64 << 10, io::stdout().lock())
}

/// A reader that has closed the pipe wants no more, which is not a failure.
pub fn unless_closed(cause: io::Error) -> Result<()> {
    match cause.kind() {
        io::ErrorKind::BrokenPipe => Ok(()),
        _ => Err(Error::cannot("write the results", cause)),
    }
}

fn table(columns: &[Column], rows: &[Row]) -> String {
    let is_filled = |column: &&Column| rows.iter().any(|row| (column.cell)(row).is_some());
    let columns: Vec<&Column> = columns.iter().filter(is_filled).collect();
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(columns.iter().map(|column| column.title));
    for row in rows {
        table.add_row(columns.iter().map(|column| (column.cell)(row).unwrap_or_default()));
    }
    for (drawn, column) in table.column_iter_mut().zip(columns) {
        drawn.set_padding((0, 2)).set_cell_alignment(column.alignment);
    }
    format!("\n{}\n", table.trim_fmt())
}

/// Text that stays on one line and sends the terminal no commands.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown
}

/// A whole number with its thousands separated.
pub fn count(number: f64) -> String {
    indicatif::HumanCount(number.round() as u64).to_string()
}

/// A number to at least three digits.
pub fn figure(number: f64) -> String {
    match number {
        ..9.995 => format!("{number:.2}"),
        ..99.95 => format!("{number:.1}"),
        _ => count(number),
    }
}

/// A size in binary units.
pub fn bytes(size: f64) -> String {
    bytesize::ByteSize(size as u64).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn rows() -> [Row; 2] {
        [
            fields(json!({"name": "=1+1", "rate": -2.5, "note": null})),
            fields(json!({"name": "a,\"b\"\n", "rate": 12345.6, "note": null})),
        ]
    }

    #[test]
    fn text_stays_text_in_csv() {
        let expected = "name,rate,note\n'=1+1,-2.5,\n\"a,\"\"b\"\"\n\",12345.6,\n";
        assert_eq!(csv(&rows()).unwrap(), expected);
    }

    #[test]
    fn a_table_aligns_numbers_escapes_text_and_drops_empty_columns() {
        let columns = [
            Column::text("name", "name"),
            Column::text("note", "note"),
            Column::number("rate", "rate", figure),
        ];
        let expected = "\nname       rate\n=1+1      -2.50\na,\"b\"\\n  12,346\n";
        assert_eq!(table(&columns, &rows()), expected);
    }
}
