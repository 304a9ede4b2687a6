//! What Linux knows about this process, its files and the machine.

use anyhow::{Context, Result};
use memmap2::MmapMut;
use rustix::fs::{Advice, fadvise, major, minor};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Visits the files under `path`, but for those that a store's threads remove meanwhile.
fn each_file(path: &Path, visit: &mut impl FnMut(File) -> io::Result<()>) -> io::Result<()> {
    let outcome = match path.is_dir() {
        true => fs::read_dir(path)
            .and_then(|mut entries| entries.try_for_each(|entry| each_file(&entry?.path(), visit))),
        false => File::open(path).and_then(visit),
    };
    outcome.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// Blocks and not lengths, since a mapped file can be sparse.
pub fn allocated(folder: &Path) -> io::Result<u64> {
    let mut bytes = 0;
    each_file(folder, &mut |file| file.metadata().map(|file| bytes += file.blocks() * 512))?;
    Ok(bytes)
}

pub fn sync_files(folder: &Path) -> io::Result<()> {
    each_file(folder, &mut |file| file.sync_all())
}

/// Drops a closed store from the page cache.
pub fn evict(folder: &Path) -> io::Result<()> {
    sync_files(folder)?;
    each_file(folder, &mut |file| Ok(fadvise(file, 0, None, Advice::DontNeed)?))
}

/// Waits for a dropped store's threads to let go of its files.
pub fn await_unlocked(folder: &Path) -> io::Result<()> {
    each_file(folder, &mut |file| file.lock())
}

/// The flushes that the disk under `folder` has completed, for all processes, if there is a disk.
pub fn device_flushes(folder: &Path) -> Option<u64> {
    let device = fs::metadata(folder).ok()?.dev();
    let entry = PathBuf::from(format!("/sys/dev/block/{}:{}", major(device), minor(device)));
    let counts = entry.join(if entry.join("partition").exists() { "../stat" } else { "stat" });
    let flushes = fs::read_to_string(counts).ok()?.split_whitespace().nth(15)?.parse().ok();
    // A disk with no write cache is never sent a flush.
    flushes.filter(|&flushes| flushes > 0)
}

/// The value of a `name: value` line.
fn field(path: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    let line = text.lines().find(|line| line.starts_with(name))?;
    Some(line.split_once(':')?.1.trim().into())
}

/// Bytes of resident memory that no file backs, without what the allocator can give back.
pub fn private_memory() -> Result<u64> {
    #[cfg(target_env = "gnu")]
    // SAFETY: it only returns free pages to the system, and is thread-safe.
    unsafe {
        libc::malloc_trim(0)
    };
    let kib = field("/proc/self/status", "RssAnon").context("/proc/self/status has no RssAnon")?;
    Ok(kib.trim_end_matches(" kB").parse::<u64>()? * 1024)
}

/// Fills this many bytes of memory, in huge pages where it can, and frees them.
pub fn touch_free_memory(bytes: usize) -> Result<()> {
    let mut memory = MmapMut::map_anon(bytes)?;
    // A kernel without huge pages refuses, and small ones then do.
    _ = memory.advise(memmap2::Advice::HugePage);
    memory.iter_mut().step_by(rustix::param::page_size()).for_each(|byte| *byte = 1);
    std::hint::black_box(&memory);
    Ok(())
}

/// What a reader needs to compare one run with another.
pub fn machine(memory_dir: &Path, disk_dir: &Path) -> BTreeMap<String, String> {
    let text = |path| fs::read_to_string(path).ok();
    let output = |command: &mut Command| String::from_utf8(command.output().ok()?.stdout).ok();
    let filesystem = |dir| output(Command::new("findmnt").args(["-fno", "FSTYPE", "-T"]).arg(dir));
    let describe = ["-C", env!("CARGO_MANIFEST_DIR"), "describe", "--always", "--dirty"];
    let facts = [
        ("cpu", field("/proc/cpuinfo", "model name")),
        ("cores", std::thread::available_parallelism().ok().map(|cores| cores.to_string())),
        ("memory", field("/proc/meminfo", "MemTotal")),
        ("kernel", text("/proc/sys/kernel/osrelease")),
        ("huge pages", text("/sys/kernel/mm/transparent_hugepage/enabled")),
        (
            "load at start",
            text("/proc/loadavg").and_then(|all| Some(all.split_once(' ')?.0.into())),
        ),
        ("filesystem", filesystem(memory_dir)),
        ("disk filesystem", filesystem(disk_dir)),
        ("commit", output(Command::new("git").args(describe))),
    ];
    facts.into_iter().filter_map(|(name, fact)| Some((name.into(), fact?.trim().into()))).collect()
}
