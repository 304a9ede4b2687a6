//! Prints records as they are read, so that memory does not grow with their number.

use super::Result;
use super::bytes::Notation;
use crate::output::{self, Format};
use std::borrow::Cow;
use std::io::{self, Write};
use unicode_width::UnicodeWidthStr;

/// A table's first column is as wide as its keys in this many records or bytes, up to a limit.
const SAMPLE_RECORDS: usize = 1000;
const SAMPLE_BYTES: usize = 1 << 20;
const WIDEST_COLUMN: usize = 64;

type Record = nvstore::Result<(Vec<u8>, Vec<u8>)>;

pub fn print(
    format: Format,
    notation: Notation,
    records: impl Iterator<Item = Record>,
) -> Result<()> {
    let mut out = output::stream();
    match format {
        Format::Table => table(&mut out, notation, records)?,
        Format::Json => json(&mut out, notation, records)?,
        Format::Csv => csv(&mut out, notation, records)?,
    }
    Ok(out.flush()?)
}

fn table(
    out: &mut impl Write,
    notation: Notation,
    records: impl Iterator<Item = Record>,
) -> Result<()> {
    let mut rows = records
        .map(|record| record.map(|(key, value)| (notation.show(&key), notation.show(&value))));
    let (mut sample, mut bytes) = (vec![("key".to_owned(), "value".to_owned())], 0);
    while sample.len() < SAMPLE_RECORDS
        && bytes < SAMPLE_BYTES
        && let Some((key, value)) = rows.next().transpose()?
    {
        bytes += key.len() + value.len();
        sample.push((key, value));
    }
    let width = sample.iter().map(|(key, _)| key.width()).fold(0, usize::max).min(WIDEST_COLUMN);
    for row in sample.into_iter().map(Ok).chain(rows) {
        let (key, value) = row?;
        writeln!(out, "{key}{:1$}  {value}", "", width.saturating_sub(key.width()))?;
    }
    Ok(())
}

fn json(
    out: &mut impl Write,
    notation: Notation,
    records: impl Iterator<Item = Record>,
) -> Result<()> {
    out.write_all(b"[")?;
    for (index, record) in records.enumerate() {
        let (key, value) = record?;
        out.write_all(if index == 0 { b"\n  {" } else { b",\n  {" })?;
        notation.write_json(out, &key, &value)?;
        out.write_all(b"}")?;
    }
    Ok(out.write_all(b"\n]\n")?)
}

fn csv(
    out: &mut impl Write,
    notation: Notation,
    records: impl Iterator<Item = Record>,
) -> Result<()> {
    let mut writer = csv::Writer::from_writer(out);
    writer.write_record(["key", "value", "key_hex", "value_hex"]).map_err(io_error)?;
    for record in records {
        let (key, value) = record?;
        let [key, value] = [&key, &value].map(|bytes| match notation.text(bytes) {
            Some(text) => (output::inert(text), String::new()),
            None => (Cow::from(""), const_hex::encode(bytes)),
        });
        writer.write_record([&*key.0, &*value.0, &key.1, &value.1]).map_err(io_error)?;
    }
    Ok(writer.flush()?)
}

/// The conversion that `csv` offers hides the kind, and so a closed pipe.
fn io_error(error: csv::Error) -> io::Error {
    match error.kind() {
        csv::ErrorKind::Io(cause) => io::Error::new(cause.kind(), error),
        _ => error.into(),
    }
}
