//! `nvstore bench`: measures each chosen engine on each workload and profile.

pub mod args;
pub mod report;
pub mod size;

pub use args::Args;

use crate::measure::measure;
use crate::profiles::{self, Choice};
use crate::progress::Progress;
use crate::{Error, Result, calibrate, choices, interrupt, output};
use nvstore_engine_core::EngineSpec;
use nvstore_ycsb::{Cell, Device};
use report::Outcome;
use size::Size;

pub fn run(args: &Args, known: &[EngineSpec]) -> Result<()> {
    let engines = choices::engines(&args.engine, known)?;
    let (workloads, profiles) = (args.workloads()?, profiles::choose(&args.profile)?);
    for workload in &workloads {
        args.cell(workload, Size::requested(args)).validate().map_err(Error::usage)?;
    }

    interrupt::catch()?;
    let (scratch, size) = size::choose(args, &workloads)?;
    let medium = scratch.room.medium;
    let cells: Vec<Cell> = workloads.iter().map(|workload| args.cell(workload, size)).collect();
    for caption in report::captions(&cells, medium, &scratch.path.to_string_lossy()) {
        output::caption(args.format, caption)?;
    }
    if cfg!(debug_assertions) {
        output::note("note: this is a debug build; measure with --release");
    }

    let devices = devices(&profiles)?;
    let (mut rows, tasks) = (Vec::new(), cells.len() * devices.len() * engines.len());
    let outcome = cells.iter().try_for_each(|cell| {
        for (device, shortfall) in &devices {
            let cell = Cell { device: device.clone(), ..cell.clone() };
            for engine in &engines {
                let name = format!("{} on {}, {}", engine.name, cell.workload.name, device.name);
                let progress = Progress::start(rows.len(), tasks, &name);
                let outcome = match cell.suits(engine.capabilities) {
                    Ok(()) => measure(engine, &cell, &scratch, &progress)
                        .map(Box::new)
                        .map(Outcome::Measured),
                    Err(reason) => Ok(Outcome::Skipped(reason.to_string())),
                };
                let outcome = outcome.map_err(|error| error.during(name))?;
                rows.push(report::row(engine, &cell, medium, *shortfall, outcome));
            }
        }
        Ok(())
    });
    // What was measured before a failure or Ctrl-C still stands.
    if !rows.is_empty() {
        output::print(args.format, &report::columns(), &rows)?;
    }
    outcome
}

/// Each profile on this host, with a note if the host is too slow to emulate it.
fn devices(profiles: &[Choice]) -> Result<Vec<(Device, Option<&'static str>)>> {
    if matches!(profiles, [only] if only.name == "dram") {
        return Ok(vec![(Device::host(), None)]);
    }
    let host = calibrate::host()?;
    let device = |choice: &Choice| {
        let device = Device::emulated(&choice.name, host.random_read_ns, |ns| choice.at(ns));
        (device, calibrate::shortfall(host, &choice.at(host.random_read_ns)))
    };
    Ok(profiles.iter().map(device).collect())
}
