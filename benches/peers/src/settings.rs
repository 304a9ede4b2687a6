//! The flags that decide what is measured.

use crate::cells::{self, Cell, Entrants, Suite};
use crate::stores::{COUNTED, PEERS};
use anyhow::{Result, ensure};
use bytesize::ByteSize;
use clap::builder::PossibleValuesParser;
use clap::{Args, value_parser};
use nvstore::{ENGINES, EngineKind};
use serde::{Deserialize, Serialize};
use std::num::NonZeroUsize;
use std::path::PathBuf;

#[derive(Clone, Args, Serialize, Deserialize)]
pub struct Settings {
    /// Suites to run
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "headline,wide")]
    suite: Vec<Suite>,
    /// Only these cells; `keys` stands for every `keys-…`
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    cell: Vec<String>,
    /// Only the steps with exactly this name; can be repeated
    #[arg(long, value_name = "NAME")]
    step: Vec<String>,
    /// nvstore engines [default: all in the cell `main`, and elsewhere the default one]
    #[arg(long, value_name = "LIST", value_delimiter = ',',
          value_parser = choices(ENGINES.map(|spec| spec.name)))]
    engine: Vec<String>,
    /// Peers [default: all]
    #[arg(long, value_name = "LIST", value_delimiter = ',',
          value_parser = choices(PEERS.iter().map(|peer| peer.0)))]
    peer: Vec<String>,
    /// Times that each store is measured
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u16).range(1..))]
    pub rounds: u16,
    /// Operations at which a measurement ends [default: 1000000, or 100000 in `wide`]
    #[arg(long)]
    pub ops: Option<NonZeroUsize>,
    /// Time at which a measurement ends [default: 1, or 0.06 in `wide`]
    #[arg(long, value_parser = positive)]
    pub seconds: Option<f64>,
    /// Multiplies each cell's records
    #[arg(long, default_value_t = 1.0, value_parser = positive)]
    scale: f64,
    /// Adds a cell of ten million records
    #[arg(long)]
    huge: bool,
    /// Touches free memory before each store's turn. A virtual machine's host may take idle memory
    /// back, and then a load times mostly the host
    #[arg(long)]
    pub warm_memory: bool,
    /// Every store's cache. LMDB has none, and `inp` holds all its data
    #[arg(long, value_name = "SIZE", default_value = "1GiB",
          value_parser = |text: &str| text.parse().map(|size: ByteSize| size.0))]
    pub cache: u64,
    /// Partitions in the cell `partitioned`
    #[arg(long, default_value_t = 16)]
    pub partitions: usize,
    /// Chooses the operations
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
    /// Where to put stores
    #[arg(long, default_value = "/dev/shm")]
    pub dir: PathBuf,
    /// Where to put the stores of cells on disk
    #[arg(long, value_name = "DIR", default_value = "/var/tmp")]
    pub disk_dir: PathBuf,
}

fn choices(names: impl IntoIterator<Item = &'static str>) -> PossibleValuesParser {
    PossibleValuesParser::new(names.into_iter().chain(["none"]))
}

fn positive(text: &str) -> Result<f64> {
    let number = text.parse()?;
    ensure!(number > 0.0 && number <= 1e6, "it must be above 0, and a million at most");
    Ok(number)
}

impl Settings {
    /// The chosen cells, with their chosen steps.
    pub fn cells(&self) -> Result<Vec<Cell>> {
        let mut cells = cells::all(self.huge);
        let is_named = |cell: &Cell, name: &String| {
            cell.name == *name || cell.name.split('-').next() == Some(name)
        };
        for name in &self.cell {
            ensure!(cells.iter().any(|cell| is_named(cell, name)), "no cell {name:?}; see --list");
        }
        cells.retain_mut(|cell| {
            cell.records = (f64::from(cell.records) * self.scale).clamp(1.0, 1e9) as u32;
            cell.steps.retain(|(name, _)| {
                self.step.is_empty() || self.step.iter().any(|step| step == name)
            });
            self.suite.contains(&cell.suite)
                && (self.cell.is_empty() || self.cell.iter().any(|name| is_named(cell, name)))
                && !cell.steps.is_empty()
                && !self.entrants(cell).is_empty()
        });
        ensure!(!cells.is_empty(), "the filters leave nothing to measure; see --list");
        Ok(cells)
    }

    /// The names of the stores that take turns at a cell.
    pub fn entrants(&self, cell: &Cell) -> Vec<String> {
        let chosen = |chosen: &[String], usual: Vec<String>| match chosen {
            [] => usual,
            _ => chosen.iter().filter(|name| *name != "none").cloned().collect(),
        };
        let usual = EngineKind::ALL
            .into_iter()
            .filter(|&kind| cell.entrants == Entrants::Everyone || kind == EngineKind::default());
        let engines = chosen(&self.engine, usual.map(|kind| kind.to_string()).collect());
        let others = match cell.entrants {
            Entrants::Partitioned => Vec::new(),
            Entrants::Emulator => engines.iter().map(|name| format!("{name}{COUNTED}")).collect(),
            _ => chosen(&self.peer, PEERS.iter().map(|peer| peer.0.into()).collect()),
        };
        [engines, others].concat()
    }
}
