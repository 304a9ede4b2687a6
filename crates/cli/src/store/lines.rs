//! Reads the JSON Lines of an export, one line at a time, into buffers that are reused.
//!
//! ```text
//! {"export":"begin"}
//! {"key":"pear","value":"green"}
//! {"table":"users","key_hex":"00000001","value":"Ada"}
//! {"table":"empty"}
//! {"export":"end"}
//! ```
//!
//! The marks are optional, but a beginning needs its end. Without them an export that died at the
//! end of a line would pass for a whole one.

use super::bytes::check_sizes;
use super::open::check_table_name;
use crate::{Error, Result, interrupt};
use nvstore::MAX_VALUE;
use serde::Deserialize;
use std::borrow::Cow;
use std::fmt::Display;
use std::io::{BufRead, Read};

pub const BEGIN: &str = r#"{"export":"begin"}"#;
pub const END: &str = r#"{"export":"end"}"#;

/// An export takes at most two bytes for each of a value's, and the rest of its line is short.
const LONGEST_LINE: usize = 2 * MAX_VALUE + (64 << 10);

/// A line is read past this only if it starts well.
const FIRST_PIECE: usize = 1 << 20;

/// A parser's message can quote a whole field.
const LONGEST_MESSAGE: usize = 200;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Line<'a> {
    #[serde(borrow)]
    table: Option<Text<'a>>,
    key: Option<Text<'a>>,
    key_hex: Option<Text<'a>>,
    value: Option<Text<'a>>,
    value_hex: Option<Text<'a>>,
    export: Option<Mark>,
}

/// Serde borrows for a `Cow` only when that is a field's whole type.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Mark {
    Begin,
    End,
}

/// A table, and perhaps a record of it.
#[derive(Default)]
pub struct Entry {
    /// Empty if the line names none.
    pub table: String,
    has_record: bool,
    key: Vec<u8>,
    value: Vec<u8>,
}

pub struct Reader<R> {
    input: R,
    line: Vec<u8>,
    number: u64,
    /// The line of a beginning whose end has yet to come.
    begun_at: Option<u64>,
    is_empty: bool,
    /// `None` at the end of the input.
    entry: Option<Entry>,
}

impl<R: BufRead> Reader<R> {
    /// Reads up to the first entry.
    pub fn new(input: R) -> Result<Self> {
        let mut reader = Self {
            input,
            line: Vec::new(),
            number: 0,
            begun_at: None,
            is_empty: true,
            entry: None,
        };
        reader.advance().map(|()| reader)
    }

    pub fn entry(&self) -> Option<&Entry> {
        self.entry.as_ref()
    }

    pub fn advance(&mut self) -> Result<()> {
        let mut entry = self.entry.take().unwrap_or_default();
        while self.read_line()? {
            let text = trimmed(&self.line);
            if text.is_empty() {
                continue;
            }
            self.is_empty = false;
            match (entry.read(text).map_err(|why| self.refuse(why))?, self.begun_at) {
                (None, _) => {
                    self.entry = Some(entry);
                    return Ok(());
                }
                (Some(Mark::Begin), None) => self.begun_at = Some(self.number),
                (Some(Mark::Begin), Some(_)) => break,
                (Some(Mark::End), _) => self.begun_at = None,
            }
        }
        match self.begun_at {
            Some(start) => Err(self.refuse(format_args!(
                "the export that begins on line {start} is cut short: it has no {END}"
            ))),
            // Most likely from an export that failed.
            None if self.is_empty => Err(Error::failed("the input is empty")),
            None => Ok(()),
        }
    }

    /// An error in the line that was read last.
    pub fn refuse(&self, why: impl Display) -> Error {
        Error::failed(format_args!("line {}: {why}", self.number))
    }

    fn read_line(&mut self) -> Result<bool> {
        self.line.clear();
        let is_whole = self.read_up_to(FIRST_PIECE)?;
        if self.line.is_empty() {
            return Ok(false);
        }
        self.number += 1;
        if is_whole {
            return Ok(true);
        }
        let start = trimmed(&self.line);
        if !start.is_empty() {
            check_start(start).map_err(|why| self.refuse(why))?;
            if let Some(error) = serde_json::from_slice::<Line>(start).err().filter(|e| !e.is_eof())
            {
                return Err(self.refuse(explain(&error)));
            }
        }
        if self.read_up_to(LONGEST_LINE)? {
            return Ok(true);
        }
        Err(self.refuse(format_args!("it is over the limit of {LONGEST_LINE} bytes for a line")))
    }

    /// Returns whether the line ended before it had `limit` bytes.
    fn read_up_to(&mut self, limit: usize) -> Result<bool> {
        let mut rest = (&mut self.input).take((limit - self.line.len()) as u64);
        let outcome = rest.read_until(b'\n', &mut self.line);
        interrupt::check()?;
        outcome.map_err(|cause| Error::cannot("read the input", cause))?;
        Ok(self.line.len() < limit || self.line.ends_with(b"\n"))
    }
}

impl Entry {
    pub fn record(&self) -> Option<(&[u8], &[u8])> {
        self.has_record.then_some((&self.key, &self.value))
    }

    /// Becomes what the line holds, unless that is a mark.
    fn read(&mut self, text: &[u8]) -> Result<Option<Mark>, String> {
        check_start(text)?;
        let line: Line = serde_json::from_slice(text).map_err(|error| explain(&error))?;
        let has_key = decode("key", line.key, line.key_hex, &mut self.key)?;
        self.has_record = decode("value", line.value, line.value_hex, &mut self.value)?;
        self.table.clear();
        if let Some(Text(name)) = &line.table {
            check_table_name(name)?;
            self.table.push_str(name);
        }
        match (has_key, self.has_record, line.table.is_some(), line.export) {
            (false, false, false, Some(mark)) => Ok(Some(mark)),
            (.., Some(_)) => Err("\"export\" must be alone on its line".into()),
            (false, false, true, _) => Ok(None),
            (false, ..) => Err("it has no \"key\" or \"key_hex\"".into()),
            (true, false, ..) => Err("it has no \"value\" or \"value_hex\"".into()),
            (true, true, ..) => {
                check_sizes(&self.key, &self.value).map(|()| None).map_err(|why| why.to_string())
            }
        }
    }
}

/// Replaces `bytes` with a field given in either way, and returns whether it was given.
fn decode(
    name: &str,
    text: Option<Text>,
    hex: Option<Text>,
    bytes: &mut Vec<u8>,
) -> Result<bool, String> {
    bytes.clear();
    match (text, hex) {
        (None, None) => return Ok(false),
        (Some(_), Some(_)) => return Err(format!("it has both \"{name}\" and \"{name}_hex\"")),
        (Some(Text(text)), None) => bytes.extend_from_slice(text.as_bytes()),
        (None, Some(Text(digits))) => {
            bytes.resize(digits.strip_prefix("0x").unwrap_or(&digits).len() / 2, 0);
            const_hex::decode_to_slice(&*digits, bytes)
                .map_err(|cause| format!("\"{name}_hex\" is not hexadecimal: {cause}"))?;
        }
    }
    Ok(true)
}

/// Any line can start with a byte-order mark, since files can be joined.
fn trimmed(line: &[u8]) -> &[u8] {
    line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii()
}

/// Serde would also take an array for a struct.
fn check_start(text: &[u8]) -> Result<(), &'static str> {
    match text {
        [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] | [b'{', 0, ..] | [0, b'{', ..] => {
            Err("the input is UTF-16; save it as UTF-8")
        }
        [b'{', ..] => Ok(()),
        _ => Err(r#"expected one JSON object, such as {"key":"pear","value":"green"}"#),
    }
}

/// The parser's message, without the line number that it counts from its own start.
fn explain(error: &serde_json::Error) -> String {
    let message = error.to_string();
    let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
    format!("{cause:.LONGEST_MESSAGE$} at column {}", error.column())
}
