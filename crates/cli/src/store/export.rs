//! `export`: writes a store in the format of [`lines`](super::lines).

use super::Result;
use super::bytes::Notation;
use super::lines::{BEGIN, END};
use super::open::{self, Store};
use crate::output;
use nvstore::Table;
use std::io::{self, Write};

/// Records lent by one scan, which cannot be stopped when the output fails.
const BATCH: usize = 4096;

#[derive(clap::Args)]
pub struct Export {
    #[command(flatten)]
    pub store: Store,
    /// Only this table
    #[arg(long, value_name = "NAME", value_parser = open::table_name)]
    table: Option<String>,
}

impl Export {
    pub(super) fn run(&self) -> Result<()> {
        // No writer can open the store meanwhile, so all batches see one state.
        let db = self.store.read()?;
        let names = match &self.table {
            Some(name) => vec![Some(name.clone())],
            None => open::all_tables(&db)?,
        };
        let tables = names.iter().map(|name| open::table(&db, name.as_deref()));
        let tables = tables.collect::<Result<Vec<_>>>()?;
        let mut out = output::stream();
        writeln!(out, "{BEGIN}")?;
        for (name, table) in names.into_iter().zip(tables) {
            let field = name.map(|name| format!("\"table\":{}", serde_json::Value::from(name)));
            let opening = field.as_ref().map_or("{".into(), |field| format!("{{{field},"));
            if let (true, Some(field)) = (write_table(&mut out, &table, &opening)? == 0, field) {
                writeln!(out, "{{{field}}}")?;
            }
        }
        writeln!(out, "{END}")?;
        Ok(out.flush()?)
    }
}

/// Writes a line that starts with `opening` for each record, and returns how many.
fn write_table(out: &mut impl Write, table: &Table, opening: &str) -> Result<usize> {
    let mut write_line = |key: &[u8], value: &[u8]| -> io::Result<()> {
        out.write_all(opening.as_bytes())?;
        Notation::default().write_json(out, key, value)?;
        out.write_all(b"}\n")
    };
    let (mut next, mut total) = (Some(Vec::new()), 0);
    while let Some(start) = next.take() {
        let (mut written, mut outcome) = (0, Ok(()));
        table.scan(start, BATCH + 1, |key, value| {
            if written == BATCH {
                next = Some(key.to_vec());
            } else if outcome.is_ok() {
                outcome = write_line(key, value);
                written += 1;
            }
        })?;
        outcome?;
        total += written;
    }
    Ok(total)
}
