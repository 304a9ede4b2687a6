//! The arguments that say which store and table to use, and how each kind of command opens them.

use super::Result;
use crate::Error;
use crate::progress::Working;
use bytesize::ByteSize;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use nvstore::{Db, ENGINES, EngineKind, MAX_KEY, Options, Table};
use std::path::{Path, PathBuf};
use std::time::Duration;

#[derive(clap::Args)]
pub struct Store {
    /// The store's directory
    #[arg(value_name = "STORE", value_hint = clap::ValueHint::DirPath)]
    pub path: PathBuf,
    /// How long to wait if another process has the store open
    #[arg(long, value_name = "SECONDS", default_value = "0", value_parser = seconds)]
    wait: Duration,
    /// Memory for caches, such as 64MiB [default: a quarter of what is available, up to 1GiB]
    #[arg(long, value_name = "SIZE")]
    memory: Option<ByteSize>,
}

/// What a new store is made as.
#[derive(clap::Args)]
pub struct Shape {
    /// The engine of a new store [default: nvm-inp]
    #[arg(long, ignore_case = true, value_parser = engine())]
    engine: Option<EngineKind>,
    /// How many partitions a new store has [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    partitions: Option<u16>,
}

#[derive(clap::Args)]
pub struct TableChoice {
    /// A named table, in place of the default one
    #[arg(long = "table", id = "table", value_name = "NAME", value_parser = table_name)]
    pub name: Option<String>,
}

impl Store {
    pub(super) fn read(&self) -> Result<Db> {
        self.open_existing(self.options().read_only(true))
    }

    pub(super) fn write(&self) -> Result<Db> {
        self.open_existing(self.options().create(false))
    }

    /// The store, for writing, or `None` if it has yet to be made.
    pub(super) fn write_if_any(&self, shape: &Shape) -> Result<Option<Db>> {
        let found = self.opening(|| self.options().open_existing(&self.path))?;
        found.map(|db| shape.confirm(db)).transpose()
    }

    /// Opens or creates a store at `path`, with these settings.
    pub(super) fn create_at(&self, path: &Path, shape: &Shape) -> Result<Db> {
        let options = self.options().engine(shape.engine.unwrap_or_default());
        let options = options.partitions(shape.partitions.unwrap_or(1).into());
        shape.confirm(self.opening(|| options.open(path))?)
    }

    /// Shows that `task` is being done to the store, if it takes long.
    pub(super) fn working(&self, task: &str) -> Working {
        Working::start(format_args!("{task} {}", self.path.display()))
    }

    fn options(&self) -> Options {
        let options = Options::new().lock_wait(self.wait);
        self.memory.iter().fold(options, |options, size| options.memory(size.as_u64()))
    }

    fn open_existing(&self, options: Options) -> Result<Db> {
        match self.opening(|| options.open(&self.path)) {
            Err(_) if is_missing(&self.path) => Err(Error::failed("there is no such store").into()),
            outcome => outcome,
        }
    }

    fn opening<T>(&self, open: impl FnOnce() -> nvstore::Result<T>) -> Result<T> {
        let _working = self.working("opening");
        open().map_err(|error| match error {
            nvstore::Error::Locked if self.wait.is_zero() => {
                Error::failed(format_args!("{error}; --wait SECONDS waits for it")).into()
            }
            other => other.into(),
        })
    }
}

/// Whether nothing has this name, not even a broken link.
pub fn is_missing(path: &Path) -> bool {
    path.symlink_metadata().is_err_and(|cause| cause.kind() == std::io::ErrorKind::NotFound)
}

impl Shape {
    /// Refuses a store that is not what was asked for.
    fn confirm(&self, db: Db) -> Result<Db> {
        let stats = db.stats()?;
        let difference = match (self.engine, self.partitions.map(usize::from)) {
            (Some(asked), _) if asked != stats.engine => {
                format!("--engine {}, not {asked}", stats.engine)
            }
            (_, Some(asked)) if asked != stats.partitions => {
                format!("--partitions {}, not {asked}", stats.partitions)
            }
            _ => return Ok(db),
        };
        let advice = "leave the option out, or export the store and import it into a new one";
        Err(Error::failed(format_args!("the store was made with {difference}; {advice}")).into())
    }
}

impl TableChoice {
    /// The table, which must exist.
    pub(super) fn of(&self, db: &Db) -> Result<Table> {
        table(db, self.name.as_deref())
    }
}

/// An existing table. The default one has no name.
pub(super) fn table(db: &Db, name: Option<&str>) -> Result<Table> {
    let Some(name) = name else { return Ok(Table::clone(db)) };
    let missing = || Error::failed(format_args!("there is no table {name:?}")).into();
    db.existing_table(name)?.ok_or_else(missing)
}

/// The names of all tables, the default one first.
pub(super) fn all_tables(db: &Db) -> Result<Vec<Option<String>>> {
    Ok([None].into_iter().chain(db.table_names()?.into_iter().map(Some)).collect())
}

pub fn check_table_name(name: &str) -> Result<(), String> {
    match name.len() {
        1..=MAX_KEY => Ok(()),
        size => Err(format!("a table's name is 1 to {MAX_KEY} bytes, not {size}")),
    }
}

pub fn table_name(name: &str) -> Result<String, String> {
    check_table_name(name).map(|()| name.into())
}

fn engine() -> impl TypedValueParser<Value = EngineKind> {
    PossibleValuesParser::new(ENGINES.map(|engine| engine.name)).try_map(|name| name.parse())
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.trim().trim_end_matches('s').parse().ok();
    let duration = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.ok_or("give a number of seconds, such as 5 or 0.5")
}
