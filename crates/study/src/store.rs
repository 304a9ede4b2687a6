//! Keeps measured cells in a directory.
//!
//! Each is a file of its own, `cells/ID.json`, which appears whole or not at all. So a study can
//! be killed at any time, shards can share a directory with no lock, and a merge is a copy.

use crate::{Cell, Error, Fields, Plan, Record, Result, Results, Shard, text};
use std::collections::{HashMap, HashSet};
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

const CELLS: &str = "cells";

/// Cells that differ in one of these facts of their machine cannot stand in one chart.
const UNMIXABLE: [&str; 3] = ["version", "build", "medium"];

/// The cells of one plan that have been measured.
pub struct Store<'a> {
    directory: PathBuf,
    plan: &'a Plan,
    cells: Vec<Cell>,
    records: HashMap<String, Record>,
}

/// What came of a cell.
#[derive(Debug, Clone)]
pub enum Outcome {
    /// These figures. A text field named `note` is a caveat, which the report repeats.
    Measured(Fields),
    /// It can never be measured, for this reason.
    Skipped(String),
    /// It was not measured this time. The next run tries it again.
    Failed,
}

/// How far a run is.
#[derive(Debug, Clone, Copy)]
pub struct Position {
    /// Cells before this one.
    pub done: usize,
    /// Cells that the run has to measure.
    pub total: usize,
}

impl<'a> Store<'a> {
    /// Opens or creates a directory. It is refused if it holds a cell that the plan does not have,
    /// or files that the report would replace and no study wrote.
    pub fn open(directory: &Path, plan: &'a Plan) -> Result<Self> {
        let folder = directory.join(CELLS);
        let taken = crate::report::FILES.iter().find(|name| directory.join(name).exists());
        if let (Some(name), false) = (taken, folder.exists()) {
            let place = directory.display();
            let cause =
                format!("{place} has a {name} and no {CELLS} folder; use another directory");
            return Err(Error::Mismatch(cause));
        }
        fs::create_dir_all(&folder).map_err(Error::io("create", &folder))?;
        let (cells, records) = (plan.cells(), HashMap::new());
        let mut store = Self { directory: directory.into(), plan, cells, records };
        let records = store.read_fitting(directory)?;
        store.records.extend(records.into_iter().map(|record| (record.cell.id.clone(), record)));
        Ok(store)
    }

    /// Copies in the cells of another directory that this one lacks.
    pub fn merge(&mut self, other: &Path) -> Result<()> {
        let mut records = self.read_fitting(other)?;
        records.retain(|record| !self.records.contains_key(&record.cell.id));
        records.into_iter().try_for_each(|record| self.keep(record))
    }

    /// The cells of a shard that are still to be measured.
    pub fn pending(&self, shard: Shard) -> Vec<Cell> {
        let mut cells = self.plan.shard(shard);
        cells.retain(|cell| !self.records.contains_key(&cell.id));
        cells
    }

    /// Has each pending cell measured, and keeps it at once with the facts of this `machine`.
    /// An error from `measure` ends the run.
    pub fn measure<E: From<Error>>(
        &mut self,
        shard: Shard,
        machine: &Fields,
        mut measure: impl FnMut(&Cell, Position) -> Result<Outcome, E>,
    ) -> Result<(), E> {
        if let Some(earlier) = self.records.values().next() {
            ensure_mixable(&self.directory, &earlier.machine, machine)?;
        }
        let pending = self.pending(shard);
        let total = pending.len();
        for (done, cell) in pending.into_iter().enumerate() {
            let (measured, skipped) = match measure(&cell, Position { done, total })? {
                Outcome::Measured(measured) => (measured, None),
                Outcome::Skipped(reason) => (Fields::new(), Some(reason)),
                Outcome::Failed => continue,
            };
            self.keep(Record { cell, measured, skipped, machine: machine.clone() })?;
        }
        Ok(())
    }

    /// What has been measured, in the plan's order.
    pub fn results(&self) -> Results {
        let records = self.cells.iter().filter_map(|cell| self.records.get(&cell.id));
        Results { records: records.cloned().collect(), planned: self.cells.len() }
    }

    fn keep(&mut self, record: Record) -> Result<()> {
        let path = self.directory.join(CELLS).join(format!("{}.json", record.cell.id));
        replace(&path, &format!("{:#}\n", serde_json::json!(record)))?;
        self.records.insert(record.cell.id.clone(), record);
        Ok(())
    }

    fn read_fitting(&self, directory: &Path) -> Result<Vec<Record>> {
        let (records, ids) = (read(directory)?, self.cells.iter().map(|cell| &cell.id));
        let ids: HashSet<&String> = ids.collect();
        if let Some(stranger) = records.iter().find(|record| !ids.contains(&record.cell.id)) {
            let (place, objection) = (directory.display(), self.plan.objection(&stranger.cell));
            let cause = format!("{place} holds other results: {objection}; use another directory");
            return Err(Error::Mismatch(cause));
        }
        if let Some(first) = self.records.values().chain(&records).next() {
            let fits = |record: &Record| ensure_mixable(directory, &record.machine, &first.machine);
            records.iter().try_for_each(fits)?;
        }
        Ok(records)
    }
}

fn ensure_mixable(directory: &Path, theirs: &Fields, ours: &Fields) -> Result<()> {
    let Some(fact) = UNMIXABLE.into_iter().find(|&fact| theirs.get(fact) != ours.get(fact)) else {
        return Ok(());
    };
    let [theirs, ours] = [theirs, ours].map(|of| of.get(fact).map_or("none".into(), text::plain));
    Err(Error::Mismatch(format!(
        "{} holds results whose {fact} is {theirs}, which cannot be mixed with {ours}; use \
         another directory",
        directory.display()
    )))
}

/// Every cell in a study's directory, in the order of their ids.
pub(crate) fn read(directory: &Path) -> Result<Vec<Record>> {
    let (folder, mut records) = (directory.join(CELLS), Vec::<Record>::new());
    for entry in fs::read_dir(&folder).map_err(Error::io("read a study's results in", &folder))? {
        let path = entry.map_err(Error::io("list", &folder))?.path();
        // Copying tools leave hidden twins, and a kill leaves a hidden unfinished file.
        let is_hidden =
            path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        if !is_hidden && path.extension().is_some_and(|extension| extension == "json") {
            let bytes = fs::read(&path).map_err(Error::io("read", &path))?;
            let record = serde_json::from_slice(&bytes);
            records.push(record.map_err(|cause| Error::Damaged { path, cause })?);
        }
    }
    records.sort_by(|one, other| one.cell.id.cmp(&other.cell.id));
    records.dedup_by(|one, other| one.cell.id == other.cell.id);
    Ok(records)
}

/// Gives a file its contents all at once.
pub(crate) fn replace(path: &Path, contents: &str) -> Result<()> {
    let write = || -> io::Result<()> {
        let folder = path.parent().expect("the path was joined to a folder");
        let readable = Permissions::from_mode(0o666);
        let mut file = tempfile::Builder::new().permissions(readable).tempfile_in(folder)?;
        file.write_all(contents.as_bytes())?;
        // Orders the contents before the name.
        file.as_file().sync_data()?;
        Ok(file.persist(path).map(drop)?)
    };
    write().map_err(Error::io("write", path))
}
