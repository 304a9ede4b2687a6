//! `check`, `stats`, `backup` and `compact`.

use super::Result;
use super::open::{self, Store};
use crate::Error;
use crate::output::{self, Column, Format, bytes, count, fields};
use nvstore::Db;
use serde_json::json;
use std::path::PathBuf;

#[derive(clap::Args)]
struct Report {
    /// How to print the result
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

impl Report {
    /// Prints one row, which starts with the store's path.
    fn print(
        &self,
        store: &Store,
        columns: impl IntoIterator<Item = Column>,
        row: serde_json::Value,
    ) -> Result<()> {
        let columns = Vec::from_iter([Column::text("store", "store")].into_iter().chain(columns));
        let mut named = fields(json!({"store": store.path.to_string_lossy()}));
        named.extend(fields(row));
        Ok(output::print(self.format, &columns, &[named])?)
    }
}

#[derive(clap::Args)]
pub struct Check {
    #[command(flatten)]
    pub store: Store,
    #[command(flatten)]
    report: Report,
}

impl Check {
    pub(super) fn run(&self) -> Result<()> {
        let db = self.store.read()?;
        self.store.working("checking").until(|| db.check())?;
        let columns = [Column::number("files", "file_bytes", bytes), Column::yes_or_no("ok", "ok")];
        let row = json!({"file_bytes": db.stats()?.file_bytes, "ok": true});
        self.report.print(&self.store, columns, row)
    }
}

#[derive(clap::Args)]
pub struct Stats {
    #[command(flatten)]
    pub store: Store,
    /// List the tables instead, with their records and bytes; this reads all of them
    #[arg(long)]
    tables: bool,
    #[command(flatten)]
    report: Report,
}

impl Stats {
    pub(super) fn run(&self) -> Result<()> {
        let db = self.store.read()?;
        if self.tables {
            return self.list_tables(&db);
        }
        let columns = [
            Column::text("engine", "engine"),
            Column::number("partitions", "partitions", count),
            Column::number("named tables", "named_tables", count),
            Column::number("files", "file_bytes", bytes),
            Column::text("medium", "medium"),
            Column::text("a commit survives", "survives"),
        ];
        let stats = db.stats()?;
        let row = json!({
            "engine": stats.engine.to_string(),
            "partitions": stats.partitions,
            "named_tables": db.table_names()?.len(),
            "file_bytes": stats.file_bytes,
            "medium": stats.medium.to_string(),
            "survives": stats.medium.survives(),
        });
        self.report.print(&self.store, columns, row)
    }

    fn list_tables(&self, db: &Db) -> Result<()> {
        let measure = |name: Option<String>| {
            let (table, mut size) = (open::table(db, name.as_deref())?, 0);
            let records =
                table.scan([], usize::MAX, |key, value| size += key.len() + value.len())?;
            Ok(fields(json!({"table": name, "records": records, "payload_bytes": size})))
        };
        let all = open::all_tables(db)?.into_iter().map(measure);
        let rows = self.store.working("reading").until(|| all.collect::<Result<Vec<_>>>())?;
        let columns = [
            Column::text("table", "table"),
            Column::number("records", "records", count),
            Column::number("keys and values", "payload_bytes", bytes),
        ];
        Ok(output::print(self.report.format, &columns, &rows)?)
    }
}

#[derive(clap::Args)]
pub struct Backup {
    #[command(flatten)]
    pub store: Store,
    /// A directory that is missing or empty
    #[arg(value_hint = clap::ValueHint::DirPath)]
    destination: PathBuf,
}

impl Backup {
    pub(super) fn run(&self) -> Result<()> {
        let (db, to) = (self.store.read()?, &self.destination);
        let copied = self.store.working("copying").until(|| db.backup(to));
        Ok(copied
            .map_err(|cause| Error::cannot(format_args!("back up to {}", to.display()), cause))?)
    }
}

#[derive(clap::Args)]
pub struct Compact {
    #[command(flatten)]
    pub store: Store,
    #[command(flatten)]
    report: Report,
}

impl Compact {
    pub(super) fn run(&self) -> Result<()> {
        let db = self.store.write()?;
        let before = db.stats()?.file_bytes;
        self.store.working("compacting").until(|| db.compact())?;
        let row = json!({"bytes_before": before, "bytes_after": db.stats()?.file_bytes});
        db.close()?;
        let columns = [
            Column::number("before", "bytes_before", bytes),
            Column::number("after", "bytes_after", bytes),
        ];
        self.report.print(&self.store, columns, row)
    }
}
