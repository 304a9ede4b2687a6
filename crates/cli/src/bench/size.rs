//! Chooses where a benchmark runs and how large it is. Only sizes that the user left open shrink.

use super::args::Args;
use crate::output::{bytes, count, note};
use crate::scratch::Scratch;
use crate::{Error, Result};
use nvstore_emulator::{Medium, Room, available_memory};
use nvstore_ycsb::{Cell, Workload};
use std::path::Path;
use std::time::Duration;

const DEFAULT_RECORDS: u64 = 100_000;
const OPS_PER_RECORD: u64 = 2;

/// Rather than shrink below this in memory, the benchmark moves to a disk.
const FEWEST_RECORDS: u64 = 2_000;

/// A default pass on a disk has as many operations as syncs fit in this time.
const DISK_BUDGET: Duration = Duration::from_millis(1500);
const FEWEST_DISK_OPS: u64 = 100;

/// Logs, and growth in whole huge pages.
const PARTITION_SLACK: u64 = 8 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Size {
    pub records: u64,
    /// Unless `--ops` says otherwise.
    pub ops: u64,
}

impl Size {
    pub fn requested(args: &Args) -> Self {
        let records = args.records.unwrap_or(DEFAULT_RECORDS);
        Self { records, ops: OPS_PER_RECORD * DEFAULT_RECORDS }
    }
}

/// Bytes that a cell takes.
#[derive(Clone, Copy)]
pub struct Need {
    files: u64,
    /// With the files, where those are in memory.
    memory: u64,
}

impl Need {
    /// What no engine can do without.
    pub fn least(cell: &Cell, medium: Medium) -> Self {
        let files = cell.payload_bytes();
        Self {
            files,
            memory: cell.driver_bytes() + if medium == Medium::Tmpfs { files } else { 0 },
        }
    }

    /// What the hungriest takes: one copy in memory, two checkpoints and a log.
    pub fn most(cell: &Cell, medium: Medium) -> Self {
        let (payload, slack) = (cell.payload_bytes(), PARTITION_SLACK * u64::from(cell.threads));
        let files = 3 * payload + slack;
        let private = cell.driver_bytes() + payload.max(cell.config.memory) + payload / 4 + slack;
        Self {
            files,
            memory: private.saturating_add(if medium == Medium::Tmpfs { files } else { 0 }),
        }
    }

    /// What is needed and what there is, if there is too little.
    pub fn lack(self, room: Room, memory: u64) -> Option<String> {
        let short = |what, needed: u64, free: u64| {
            let describe = |size| bytes(size as f64);
            (needed > free)
                .then(|| format!("{} of {what}, and {} is free", describe(needed), describe(free)))
        };
        short("space", self.files, room.free_bytes).or_else(|| short("memory", self.memory, memory))
    }
}

/// Fits the workloads of one command to what a machine has.
struct Fitter<'a> {
    args: &'a Args,
    workloads: &'a [Workload],
    memory: u64,
}

pub fn choose(args: &Args, workloads: &[Workload]) -> Result<(Scratch, Size)> {
    let fitter = Fitter { args, workloads, memory: available_memory().unwrap_or(u64::MAX) };
    let scratch = match &args.dir {
        Some(directory) => Scratch::at(directory)?,
        None => fitter.default_scratch()?,
    };
    let (requested, room, place) = (Size::requested(args), scratch.room, scratch.path.display());

    let mut size = requested;
    if room.medium == Medium::Disk && (args.ops.is_none() || args.records.is_none()) {
        let sync = scratch.sync_time()?;
        size = fitter.for_disk(sync);
        if size != fitter.for_disk(Duration::ZERO) {
            note(format_args!(
                "note: a sync in {place} takes {sync:.0?}, so the default run is smaller; \
                 --records and --ops set its size"
            ));
        }
    }
    let fitted = fitter.shrink(size, room);
    if let Some(lack) = fitter.lack(fitted, room, Need::least) {
        let remedy = "use fewer --records or --ops, or another --dir";
        return Err(Error::Failed(format!("the run in {place} needs at least {lack}; {remedy}")));
    }
    if fitted != size {
        let records = count(fitted.records as f64);
        note(format_args!("note: room in {place} or in memory is short; using {records} records"));
    }
    if let Some(lack) = fitter.lack(fitted, room, Need::most) {
        note(format_args!("note: some engines in {place} may need up to {lack}"));
    }
    Ok((scratch, fitted))
}

impl Fitter<'_> {
    fn default_scratch(&self) -> Result<Scratch> {
        let (shared, requested) = (Path::new("/dev/shm"), Size::requested(self.args));
        let reason = match shared.is_dir().then(|| Scratch::at(shared)) {
            Some(Ok(scratch)) => {
                match self.lack(self.shrink(requested, scratch.room), scratch.room, Need::most) {
                    None => return Ok(scratch),
                    Some(lack) => format!("in /dev/shm the run may need {lack}"),
                }
            }
            _ => "there is no writable /dev/shm".into(),
        };
        let temporary = std::env::temp_dir();
        note(format_args!("note: {reason}; using {} (see --dir)", temporary.display()));
        Scratch::at(&temporary)
    }

    fn for_disk(&self, sync: Duration) -> Size {
        let Size { records, ops } = Size::requested(self.args);
        let syncs = DISK_BUDGET.div_duration_f64(sync) as u64;
        let ops = syncs.clamp(FEWEST_DISK_OPS, ops);
        Size {
            records: self.args.records.unwrap_or_else(|| ops.clamp(FEWEST_RECORDS, records)),
            ops,
        }
    }

    /// The largest size up to `size` that every engine fits in, or else the smallest allowed.
    fn shrink(&self, mut size: Size, room: Room) -> Size {
        while self.args.records.is_none()
            && size.records > FEWEST_RECORDS
            && self.lack(size, room, Need::most).is_some()
        {
            size.records = (size.records - 1) / 1000 * 1000;
            size.ops = size.ops.min(OPS_PER_RECORD * size.records);
        }
        size
    }

    fn lack(&self, size: Size, room: Room, need: fn(&Cell, Medium) -> Need) -> Option<String> {
        self.workloads.iter().find_map(|workload| {
            need(&self.args.cell(workload, size), room.medium).lack(room, self.memory)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use clap::{Args as _, FromArgMatches};

    fn fit<T>(flags: &str, memory: u64, test: impl Fn(&Fitter, Size) -> T) -> T {
        let command = Args::augment_args(clap::Command::new("bench")).no_binary_name(true);
        let matches = command.get_matches_from(flags.split_whitespace());
        let args = Args::from_arg_matches(&matches).unwrap();
        let workloads = &args.workloads().unwrap();
        test(&Fitter { args: &args, workloads, memory }, Size::requested(&args))
    }

    fn tmpfs(free_bytes: u64) -> Room {
        Room { medium: Medium::Tmpfs, free_bytes }
    }

    #[test]
    fn the_default_fits_a_gibibyte_and_shrinks_to_less() {
        let shrunk =
            |memory, free| fit("", memory, |fitter, size| fitter.shrink(size, tmpfs(free)));
        assert_eq!(shrunk(1 << 30, 1 << 30), Size { records: 100_000, ops: 200_000 });
        assert_eq!(shrunk(4 << 30, 64 << 20), Size { records: 19_000, ops: 38_000 });
        assert_eq!(shrunk(128 << 20, 1 << 30).records, 27_000);
        assert_eq!(shrunk(4 << 30, 1 << 20).records, FEWEST_RECORDS);
    }

    #[test]
    fn explicit_records_never_shrink() {
        fit("--records 500000", 4 << 30, |fitter, size| {
            assert_eq!(fitter.shrink(size, tmpfs(64 << 20)), size);
            assert_eq!(fitter.for_disk(Duration::from_millis(5)).records, 500_000);
            let lack = fitter.lack(size, tmpfs(64 << 20), Need::least).unwrap();
            assert_eq!(lack, "480.7 MiB of space, and 64.0 MiB is free");
        });
    }

    #[test]
    fn few_explicit_records_are_kept_on_a_disk() {
        let size = fit("--records 10", 0, |fitter, _| fitter.for_disk(Duration::from_millis(1)));
        assert_eq!(size, Size { records: 10, ops: 1500 });
    }

    #[test]
    fn a_slower_disk_gets_a_shorter_run() {
        let size = |micros| fit("", 0, |fitter, _| fitter.for_disk(Duration::from_micros(micros)));
        assert_eq!(size(1), Size { records: 100_000, ops: 200_000 });
        assert_eq!(size(200), Size { records: 7500, ops: 7500 });
        assert_eq!(size(30_000), Size { records: FEWEST_RECORDS, ops: FEWEST_DISK_OPS });
    }
}
