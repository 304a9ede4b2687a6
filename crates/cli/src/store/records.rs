//! `put`, `get`, `delete` and `scan`.

use super::bytes::{Notation, check_sizes, write_hex};
use super::open::{Shape, Store, TableChoice};
use super::{Failure, Result, listing};
use crate::Error;
use crate::output::{self, Format};
use nvstore::MAX_VALUE;
use std::ffi::OsString;
use std::io::{self, IsTerminal, Read, Write};
use std::ops::Bound;

/// One key of one table.
#[derive(clap::Args)]
struct Key {
    /// Up to 4,096 bytes
    #[arg(allow_negative_numbers = true)]
    key: OsString,
    #[command(flatten)]
    table: TableChoice,
    #[command(flatten)]
    notation: Notation,
}

impl Key {
    fn bytes(&self) -> crate::Result<Vec<u8>> {
        self.notation.argument("the key", &self.key)
    }

    fn missing(&self) -> Failure {
        let place = self.table.name.as_ref().map(|name| format!(" in the table {name:?}"));
        let (key, place) = (&self.key, place.unwrap_or_default());
        Error::failed(format_args!("there is no key {key:?}{place}")).into()
    }
}

#[derive(clap::Args)]
pub struct Put {
    #[command(flatten)]
    pub store: Store,
    #[command(flatten)]
    key: Key,
    /// Up to 256 MiB [default: all of standard input]
    #[arg(allow_negative_numbers = true)]
    value: Option<OsString>,
    #[command(flatten)]
    shape: Shape,
}

impl Put {
    pub(super) fn run(&self) -> Result<()> {
        let key = self.key.bytes()?;
        // Before the store is locked, since a `get` from it may be the source.
        let value = match &self.value {
            Some(typed) => self.key.notation.argument("the value", typed)?,
            None => read_value(self.key.notation)?,
        };
        check_sizes(&key, &value)?;
        let db = self.store.create_at(&self.store.path, &self.shape)?;
        match &self.key.table.name {
            Some(name) => db.write(|tx| tx.table_named(name)?.put(key, value))?,
            None => db.put(key, value)?,
        }
        Ok(db.close()?)
    }
}

pub fn read_value(notation: Notation) -> crate::Result<Vec<u8>> {
    if io::stdin().is_terminal() {
        output::note("type the value, then Ctrl-D");
    }
    // Two digits to a byte, and perhaps a space.
    let limit = if notation.hex { 3 * MAX_VALUE } else { MAX_VALUE };
    let mut typed = Vec::new();
    let read = io::stdin().take(limit as u64 + 1).read_to_end(&mut typed);
    if read.map_err(|cause| Error::cannot("read standard input", cause))? > limit {
        return Err(Error::failed(format_args!(
            "the value is over the limit of {MAX_VALUE} bytes"
        )));
    }
    let not_hex = |cause| Error::failed(format_args!("the value is not hexadecimal: {cause}"));
    notation.decode(typed).map_err(not_hex)
}

#[derive(clap::Args)]
pub struct Get {
    #[command(flatten)]
    pub store: Store,
    #[command(flatten)]
    key: Key,
    /// Print the record as `scan` does [default: only the value's bytes]
    #[arg(long, value_enum)]
    format: Option<Format>,
}

impl Get {
    pub(super) fn run(&self) -> Result<()> {
        let (key, notation) = (self.key.bytes()?, self.key.notation);
        let found = self.key.table.of(&self.store.read()?)?.get(&key)?;
        let value = found.ok_or_else(|| self.key.missing())?;
        if let Some(format) = self.format {
            return listing::print(format, notation, [Ok((key, value))].into_iter());
        }
        Ok(print_value(notation, &value)?)
    }
}

pub fn print_value(notation: Notation, value: &[u8]) -> io::Result<()> {
    let mut out = output::stream();
    if notation.hex {
        write_hex(&mut out, value)?;
        writeln!(out)?;
    } else if !io::stdout().is_terminal() {
        out.write_all(value)?;
    } else if let Some(text) = notation.text(value) {
        let mut lines = text.strip_suffix('\n').unwrap_or(text).split('\n');
        lines.try_for_each(|line| writeln!(out, "{}", output::printable(line)))?;
    } else {
        writeln!(out, "{}", notation.show(value))?;
    }
    out.flush()
}

#[derive(clap::Args)]
pub struct Delete {
    #[command(flatten)]
    pub store: Store,
    #[command(flatten)]
    key: Key,
}

impl Delete {
    pub(super) fn run(&self) -> Result<()> {
        let (key, db) = (self.key.bytes()?, self.store.write()?);
        let was_there = self.key.table.of(&db)?.delete(key)?;
        db.close()?;
        if was_there { Ok(()) } else { Err(self.key.missing()) }
    }
}

#[derive(clap::Args)]
pub struct Scan {
    #[command(flatten)]
    pub store: Store,
    #[command(flatten)]
    table: TableChoice,
    /// Only keys that start with these bytes
    #[arg(long, conflicts_with_all = ["from", "to"], allow_negative_numbers = true)]
    prefix: Option<OsString>,
    /// Only this key and greater ones
    #[arg(long, value_name = "KEY", allow_negative_numbers = true)]
    from: Option<OsString>,
    /// Only keys less than this one
    #[arg(long, value_name = "KEY", allow_negative_numbers = true)]
    to: Option<OsString>,
    /// The greatest key first
    #[arg(long)]
    reverse: bool,
    /// Stop after this many records
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    #[command(flatten)]
    notation: Notation,
    /// How to print the records
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

impl Scan {
    pub(super) fn run(&self) -> Result<()> {
        let bytes = |flag, typed: &Option<OsString>| {
            typed.as_ref().map(|typed| self.notation.argument(flag, typed)).transpose()
        };
        let prefix = bytes("--prefix", &self.prefix)?;
        let (from, to) =
            (bytes("--from", &self.from)?.unwrap_or_default(), bytes("--to", &self.to)?);
        if to.as_ref().is_some_and(|to| *to < from) {
            return Err(Error::usage("--from must not be past --to, with --reverse too").into());
        }
        let table = self.table.of(&self.store.read()?)?;
        let mut records = match prefix {
            Some(prefix) => table.prefix(prefix),
            None => {
                table.range((Bound::Included(from), to.map_or(Bound::Unbounded, Bound::Excluded)))
            }
        };
        let next = || if self.reverse { records.next_back() } else { records.next() };
        let chosen = std::iter::from_fn(next).take(self.limit.unwrap_or(usize::MAX));
        listing::print(self.format, self.notation, chosen)
    }
}
