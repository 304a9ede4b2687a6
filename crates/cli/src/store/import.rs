//! `import`: adds all of its input to a store, or none of it.
//!
//! An existing store takes it as one transaction, which may be held in memory. A new store is built
//! aside in transactions of a bounded size, and gets its name when it is whole.

use super::Result;
use super::input::Input;
use super::lines::Reader;
use super::open::{self, Shape, Store};
use super::staging::Staging;
use crate::{interrupt, output};
use nvstore::WriteTx;
use std::io::BufReader;
use std::path::PathBuf;

/// Bytes in each transaction of a new store, and those counted for a record beside its own.
const BATCH_BYTES: usize = 4 << 20;
const RECORD_OVERHEAD: usize = 64;

#[derive(clap::Args)]
pub struct Import {
    #[command(flatten)]
    pub store: Store,
    /// JSON Lines, as `export` writes them; - is standard input
    #[arg(default_value = "-", value_hint = clap::ValueHint::FilePath)]
    file: PathBuf,
    /// The table for records that name none
    #[arg(long, value_name = "NAME", value_parser = open::table_name)]
    table: Option<String>,
    #[command(flatten)]
    shape: Shape,
}

impl Import {
    pub(super) fn run(&self) -> Result<()> {
        let reader = Reader::new(Input::open(&self.file)?)?;
        let mut loader = Loader { reader, unnamed: self.table.as_deref(), records: 0 };
        let existing = self.store.write_if_any(&self.shape)?;
        interrupt::catch()?;
        if let Some(db) = existing {
            let working = self.store.working("importing into");
            working.until(|| db.write(|tx| loader.load(tx, usize::MAX)))?;
            db.close()?;
        } else {
            self.build(&mut loader)?;
        }
        let plural = if loader.records == 1 { "" } else { "s" };
        output::note(format_args!(
            "imported {} record{plural}",
            output::count(loader.records as f64)
        ));
        Ok(())
    }

    fn build(&self, loader: &mut Loader) -> Result<()> {
        let staging = Staging::beside(&self.store.path)?;
        let db = self.store.create_at(staging.store(), &self.shape)?;
        let _working = self.store.working("importing into");
        while loader.reader.entry().is_some() {
            db.write(|tx| loader.load(tx, BATCH_BYTES))?;
        }
        interrupt::check()?;
        staging.publish(db)
    }
}

struct Loader<'a> {
    reader: Reader<BufReader<Input>>,
    /// Where entries that name no table go.
    unnamed: Option<&'a str>,
    records: u64,
}

impl Loader<'_> {
    /// Writes entries until the input ends or they have taken `room` bytes.
    fn load(&mut self, tx: &mut WriteTx, mut room: usize) -> Result<()> {
        let mut table = String::new();
        while let Some(entry) = self.reader.entry().filter(|_| room > 0) {
            table.clone_from(&entry.table);
            match if table.is_empty() { self.unnamed } else { Some(&*table) } {
                Some(name) => self.load_run(&mut tx.table_named(name)?, &table, &mut room)?,
                None => self.load_run(tx, &table, &mut room)?,
            }
        }
        Ok(())
    }

    /// Writes entries for as long as they name the same table.
    fn load_run(&mut self, tx: &mut WriteTx, table: &str, room: &mut usize) -> Result<()> {
        while let Some(entry) =
            self.reader.entry().filter(|entry| *room > 0 && entry.table == table)
        {
            let mut size = table.len();
            if let Some((key, value)) = entry.record() {
                tx.put(key, value).map_err(|cause| self.reader.refuse(cause))?;
                size = key.len() + value.len();
                self.records += 1;
            }
            *room = room.saturating_sub(size + RECORD_OVERHEAD);
            self.reader.advance()?;
        }
        Ok(())
    }
}
