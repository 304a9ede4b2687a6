//! `nvstore calibrate`: what each profile asks for, beside what it delivers on this host.

use crate::output::{self, Column, Format, count, figure};
use crate::progress::Progress;
use crate::{Error, Result, profiles};
use nvstore_emulator::{Calibration, Profile, calibrate, calibrate_host};
use serde::Serialize;

/// A measurement this close to its target, as a share of it, has reached it.
const TOLERANCE: f64 = 0.1;

#[derive(clap::Args)]
pub struct Args {
    /// Profiles: dram, low, high, optane, cxl, or TOML files
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "all")]
    profile: Vec<String>,
    /// How to print the results
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    format: Format,
}

#[derive(Serialize)]
struct Row<'a> {
    profile: &'a str,
    host_read_ns: f64,
    target_read_ns: f64,
    measured_read_ns: f64,
    read_error_percent: f64,
    host_write_gb_per_sec: f64,
    target_write_gb_per_sec: f64,
    measured_write_gb_per_sec: f64,
    write_error_percent: f64,
    note: Option<&'static str>,
}

pub fn run(args: &Args) -> Result<()> {
    let choices = profiles::choose(&args.profile)?;
    let host = host()?;
    let mut rows = Vec::new();
    for (index, choice) in choices.iter().enumerate() {
        let progress = Progress::start(index, choices.len(), &choice.name);
        progress.show("measuring", (index * 100 / choices.len()) as u8);
        let target = choice.at(host.random_read_ns);
        let measured = calibrate(&target).map_err(Error::failed)?;
        rows.push(output::fields(Row::new(&choice.name, host, &target, measured)));
    }
    let (read, write) = (count(host.random_read_ns), figure(host.write_gb_per_sec));
    let caption = format!("Host: {read} ns for a dependent load, {write} GB/s of streaming writes");
    output::caption(args.format, caption)?;
    output::print(args.format, &columns(), &rows)
}

/// The host's own memory.
pub fn host() -> Result<Calibration> {
    calibrate_host().map_err(|cause| Error::cannot("measure the host's memory", cause))
}

/// Says which of a profile's figures the host is too slow for. The emulator can only add delay.
pub fn shortfall(host: Calibration, target: &Profile) -> Option<&'static str> {
    let reads = host.random_read_ns > target.random_read_ns;
    let writes = host.write_gb_per_sec < target.write_gb_per_sec;
    match (reads, writes) {
        (true, true) => Some("the host reads and writes slower than the target"),
        (true, false) => Some("the host reads slower than the target"),
        (false, true) => Some("the host writes slower than the target"),
        (false, false) => None,
    }
}

impl<'a> Row<'a> {
    fn new(profile: &'a str, host: Calibration, target: &Profile, measured: Calibration) -> Self {
        let read_error = measured.random_read_ns / target.random_read_ns - 1.0;
        let write_error = measured.write_gb_per_sec / target.write_gb_per_sec - 1.0;
        let missed = read_error.abs().max(write_error.abs()) > TOLERANCE;
        let miss = "over 10% off: the host is busy, or has no margin for the probe";
        Self {
            profile,
            host_read_ns: host.random_read_ns,
            target_read_ns: target.random_read_ns,
            measured_read_ns: measured.random_read_ns,
            read_error_percent: 100.0 * read_error,
            host_write_gb_per_sec: host.write_gb_per_sec,
            target_write_gb_per_sec: target.write_gb_per_sec,
            measured_write_gb_per_sec: measured.write_gb_per_sec,
            write_error_percent: 100.0 * write_error,
            note: shortfall(host, target).or(missed.then_some(miss)),
        }
    }
}

fn columns() -> [Column; 8] {
    let percent = |error| format!("{error:+.1}%");
    [
        Column::text("profile", "profile"),
        Column::number("read ns: target", "target_read_ns", count),
        Column::number("measured", "measured_read_ns", count),
        Column::number("off by", "read_error_percent", percent),
        Column::number("write GB/s: target", "target_write_gb_per_sec", figure),
        Column::number("measured", "measured_write_gb_per_sec", figure),
        Column::number("off by", "write_error_percent", percent),
        Column::text("note", "note"),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_says_why_a_target_was_missed() {
        let figures =
            |random_read_ns, write_gb_per_sec| Calibration { random_read_ns, write_gb_per_sec };
        let target = Profile::with_latency(300.0, 4.0);
        let note = |host, measured| Row::new("p", host, &target, measured).note.unwrap_or_default();
        assert_eq!(note(figures(100.0, 9.0), figures(310.0, 3.9)), "");
        assert!(note(figures(100.0, 9.0), figures(340.0, 3.9)).starts_with("over 10% off"));
        assert!(note(figures(400.0, 9.0), figures(420.0, 3.9)).contains("host reads slower"));
        assert!(note(figures(100.0, 3.0), figures(310.0, 2.9)).contains("host writes slower"));
    }
}
