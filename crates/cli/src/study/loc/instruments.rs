//! Sends each cell to the simulator, or to a real engine in memory or on a disk.

use super::simulator::Simulator;
use super::{DISK, SOFTWARE};
use crate::Result;
use crate::progress::Progress;
use crate::scratch::Scratch;
use crate::study::Args;
use crate::study::conduct::Instrument;
use crate::study::driver::Driver;
use nvstore_emulator::Medium;
use nvstore_engine_core::EngineSpec;
use nvstore_study::{Cell, Fields, Outcome, Results};
use std::path::Path;

pub struct Instruments<'a> {
    simulator: Simulator<'a>,
    in_memory: Driver<'a>,
    /// It works in `out`, and is dropped if that is not on a disk.
    on_disk: Option<Driver<'a>>,
    out: &'a Path,
}

impl<'a> Instruments<'a> {
    pub fn new(args: &'a Args, known: &'a [EngineSpec]) -> Self {
        Self {
            simulator: Simulator::new(known),
            in_memory: Driver::new(args.dir.as_deref(), known),
            on_disk: Some(Driver::new(Some(&args.out), known)),
            out: &args.out,
        }
    }
}

impl Instrument for Instruments<'_> {
    fn prepare(&mut self, pending: &[Cell], earlier: &Results, machine: &mut Fields) -> Result<()> {
        let of =
            |name| Vec::from_iter(pending.iter().filter(|cell| cell.experiment == name).cloned());
        if Scratch::at(self.out)?.room.medium != Medium::Disk {
            self.on_disk = None;
        }
        if let Some(driver) = &mut self.on_disk {
            // Its cells name their own medium, so the machine's is that of the others.
            driver.prepare(&of(DISK), earlier, &mut machine.clone())?;
        }
        self.in_memory.prepare(&of(SOFTWARE), earlier, machine)
    }

    fn measure(&mut self, cell: &Cell, progress: &Progress) -> Result<Outcome> {
        match (cell.experiment.as_str(), &mut self.on_disk) {
            (SOFTWARE, _) => self.in_memory.measure(cell, progress),
            (DISK, Some(driver)) => driver.measure(cell, progress),
            (DISK, None) => Ok(Outcome::Skipped("the --out directory is not on a disk".into())),
            _ => self.simulator.measure(cell, progress),
        }
    }
}
