//! One store's turn at one cell, which has a process to itself.

mod data;
mod model;
mod play;
mod steps;

pub use data::{Keys, Row};
pub use model::{Mix, Write};

use crate::cells::{Cell, Entrants, Step};
use crate::report::{Figure, Unit};
use crate::settings::Settings;
use crate::stores::{self, Setup, Skip, Store};
use crate::system;
use anyhow::{Context, Result};
use data::Record;
use model::{Kind, Model, Op};
use play::Player;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Bytes in a transaction of a load that is not timed.
const BULK_BYTES: u32 = 4 << 20;

/// More memory than any store takes for its payload.
const WARMED_PER_BYTE: usize = 3;
const LEAST_WARMED: usize = 64 << 20;

/// What a turn tells the process that started it, one to a line.
#[derive(Serialize, Deserialize)]
pub enum Message {
    Measured(Figure),
    Skipped(String),
    /// It is writing, and waits to be killed.
    KillMe,
}

impl Message {
    fn send(&self) {
        println!("{}", serde_json::to_string(self).expect("a message is plain data"));
    }
}

pub struct Turn<'a> {
    cell: &'a Cell,
    name: &'a str,
    setup: Setup,
    /// Missing before it is opened, and while it is reopened.
    store: Option<Arc<dyn Store>>,
    model: Model,
    ops: usize,
    limit: Duration,
    seed: u64,
    warms_memory: bool,
    memory_before: u64,
}

impl<'a> Turn<'a> {
    pub fn new(cell: &'a Cell, name: &'a str, folder: PathBuf, with: &Settings) -> Result<Self> {
        let (ops, limit) = cell.suite.limits();
        let partitions = if cell.entrants == Entrants::Partitioned { with.partitions } else { 1 };
        let setup = Setup::new(cell, folder, with.cache, partitions);
        Ok(Self {
            cell,
            name,
            setup,
            store: None,
            model: Model::new(cell),
            ops: with.ops.map_or(ops, Into::into),
            limit: with.seconds.map_or(Ok(limit), Duration::try_from_secs_f64)?,
            seed: with.seed,
            warms_memory: with.warm_memory,
            memory_before: system::private_memory()?,
        })
    }

    /// Takes the cell's steps on an empty folder, and verifies what they leave.
    pub fn take(mut self) -> Result<()> {
        let outcome = self.take_steps();
        if let Some(skip) = outcome.as_ref().err().and_then(|error| error.downcast_ref::<Skip>()) {
            Message::Skipped(skip.to_string()).send();
            return Ok(());
        }
        // Closing is not measured, and takes some stores long.
        std::mem::forget(self.store);
        outcome
    }

    fn take_steps(&mut self) -> Result<()> {
        if self.warms_memory {
            let payload = self.model.records.len() * self.setup.record_bytes;
            system::touch_free_memory(WARMED_PER_BYTE * payload + LEAST_WARMED)?;
        }
        self.open()?;
        if !matches!(self.cell.steps[0].1, Step::Import) {
            // Some stores finish setting up at their first write, which would swamp a short load.
            for kind in [Kind::Put, Kind::Delete] {
                Player::default().play(self.store(), self.cell.keys, &self.witness(kind))?;
            }
        }
        let mut is_loaded = false;
        for &(name, step) in &self.cell.steps {
            let wants_records = !matches!(step, Step::Load { .. } | Step::Import | Step::Typed);
            if wants_records && !std::mem::replace(&mut is_loaded, true) {
                self.finish_load().context("loading")?;
            }
            self.step(name, step).context(name)?;
            if let Step::Typed = step {
                return Ok(());
            }
        }
        self.model.verify(self.store()).map(drop)
    }

    fn open(&mut self) -> Result<()> {
        self.store = Some(stores::open(self.name, &self.setup)?);
        Ok(())
    }

    fn store(&self) -> &dyn Store {
        self.store.as_deref().expect("the store is open")
    }

    /// Loads what a timed load had no time for. Verifying it all also warms the store's caches.
    fn finish_load(&mut self) -> Result<()> {
        let rest = &self.model.records[self.model.present().count()..];
        for records in rest.chunks(BULK_BYTES.div_ceil(self.cell.record_bytes()) as usize) {
            self.store().fill(&|put| play::lend(self.cell.keys, records, put))?;
        }
        self.model.records.iter_mut().for_each(|record| record.present = true);
        self.model.verify(self.store()).map(drop)
    }

    /// An operation on a record that no script touches.
    fn witness(&self, kind: Kind) -> Op {
        Op { kind, field: 0, record: Record::new(self.cell.records, self.cell.value_len) }
    }

    fn write_until_killed(&mut self) -> Result<()> {
        self.model.verify(self.store())?;
        let (mut player, keys) = (Player::default(), self.cell.keys);
        let script = self.model.scripts(Mix::Uniform { percent: 100 }, 1000, 1, self.seed).concat();
        let mut play = |op: &Op| player.play(self.store(), keys, op);
        play(&self.witness(Kind::Put))?;
        Message::KillMe.send();
        // It ends by itself only if whoever should kill it has gone.
        let deadline = Instant::now() + Duration::from_secs(10);
        play::until(deadline, usize::MAX, |at| play(&script[at % script.len()]))?;
        anyhow::bail!("the process was not killed")
    }

    /// Times opening the folder of a killed turn, up to a first read.
    pub fn recover(mut self) -> Result<()> {
        let (name, _) = self.cell.steps.last().context("the cell has no steps")?;
        let start = Instant::now();
        self.open()?;
        Player::default().play(self.store(), self.cell.keys, &self.witness(Kind::Get))?;
        report(name, Unit::Millis, start.elapsed().as_secs_f64() * 1e3);
        std::mem::forget(self.store);
        Ok(())
    }
}

fn report(name: &str, unit: Unit, value: f64) {
    Message::Measured(Figure { name: name.into(), unit, value, cut_short: false }).send();
}

/// Reports that `done` of `planned` operations took `time`.
fn report_rate(name: &str, done: usize, planned: usize, time: Duration) {
    let value = done as f64 / time.as_secs_f64() / 1e3;
    let figure = Figure { name: name.into(), unit: Unit::Rate, value, cut_short: done < planned };
    Message::Measured(figure).send();
}
