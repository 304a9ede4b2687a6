//! Streams a block trace in the layout of MSR Cambridge.

use super::Step;
use crate::sim::{MILLISECOND, Nanos};
use crate::{Error, Request, Result};
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

const COLUMNS: &str = "Timestamp,Hostname,DiskNumber,Type,Offset,Size,ResponseTime";
const LONGEST_LINE: u64 = 4096;
const LARGEST_REQUEST: u64 = 64 << 20;

/// A timestamp counts these.
const TICK: Nanos = 100;

/// Idle time is cut to this, or a week's trace would need a week of every other workload.
const LONGEST_PAUSE: Nanos = MILLISECOND;

/// The lines `Timestamp,Hostname,DiskNumber,Type,Offset,Size,ResponseTime`, with or without a header.
pub struct MsrTrace {
    path: PathBuf,
    input: BufReader<File>,
    line: Vec<u8>,
    number: u64,
    last_ticks: Option<u64>,
}

impl MsrTrace {
    /// Opens the file. Its lines are checked as they are read.
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path)
            .map_err(|cause| Error::io(format_args!("open {}", path.display()), cause))?;
        let input = BufReader::new(file);
        Ok(Self { path: path.into(), input, line: Vec::new(), number: 0, last_ticks: None })
    }

    fn read(&mut self) -> Result<Option<Step>> {
        loop {
            self.line.clear();
            self.number += 1;
            let read = self.input.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut self.line);
            let path = self.path.display();
            match (
                read.map_err(|cause| Error::io(format_args!("read {path}"), cause))?,
                self.last_ticks,
            ) {
                (0, None) => return Err(Error::Invalid(format!("{path} has no requests"))),
                (0, Some(_)) => return Ok(None),
                _ => {}
            }
            let parsed = parse(&self.line)
                .map_err(|why| Error::Invalid(format!("{path}, line {}: {why}", self.number)))?;
            if let Some((ticks, request)) = parsed {
                let gap = ticks.saturating_sub(self.last_ticks.replace(ticks).unwrap_or(ticks));
                return Ok(Some((request, gap.saturating_mul(TICK).min(LONGEST_PAUSE))));
            }
        }
    }
}

impl Iterator for MsrTrace {
    type Item = Result<Step>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}

/// Gives nothing for a blank line or a header.
fn parse(line: &[u8]) -> Result<Option<(u64, Request)>, String> {
    if line.contains(&0) {
        return Err("it has zero bytes; save the trace as uncompressed UTF-8, not UTF-16".into());
    }
    if line.trim_ascii().contains(&b'\r') {
        return Err("lines end in a bare carriage return; use LF or CRLF".into());
    }
    if line.len() as u64 == LONGEST_LINE {
        return Err(format!("it is longer than {LONGEST_LINE} bytes"));
    }
    let text = String::from_utf8_lossy(line);
    let padding = |it: char| it.is_whitespace() || it == '"' || it == '\u{feff}';
    let fields = Vec::from_iter(text.split(',').map(|field| field.trim_matches(padding)));
    if fields.iter().all(|field| field.is_empty()) || fields.join(",").eq_ignore_ascii_case(COLUMNS)
    {
        return Ok(None);
    }
    let [ticks, _, _, kind, offset, size, _] = fields[..] else {
        return Err(format!(
            "it has {} fields between commas, and needs 7: {COLUMNS}",
            fields.len()
        ));
    };
    let number = |name, text: &str| {
        text.parse::<u64>().map_err(|_| format!("the {name} {text:?} is not a whole number"))
    };
    let (ticks, offset, size) =
        (number("timestamp", ticks)?, number("offset", offset)?, number("size", size)?);
    let is_write = kind.eq_ignore_ascii_case("write");
    if !is_write && !kind.eq_ignore_ascii_case("read") {
        return Err(format!("the type {kind:?} is neither Read nor Write"));
    }
    if size > LARGEST_REQUEST {
        return Err(format!("the size {size} is over the limit of {LARGEST_REQUEST} bytes"));
    }
    Ok(Some((ticks, Request::covering(offset, size, is_write))))
}
