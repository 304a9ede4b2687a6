//! Creating the file, and finding its last whole state in time that does not depend on its size.

use super::audit::{self, Found};
use super::file::PageFile;
use super::master::{MASTERS_SIZE, Master};
use super::page::{PageRef, PageSize};
use nvstore_emulator::{Access, Storage};
use nvstore_engine_core::{Config, Error, Result};

const NAME: &str = "cow.pages";
const UNFINISHED_NAME: &str = "cow.new";

/// The most pages that share a sync with their master record, and that recovery has to verify.
pub const MAX_UNPROVEN: usize = 256;

pub struct Recovered {
    pub file: PageFile,
    pub master: Master,
    /// Both master records name the same tree, so losing either loses nothing.
    pub sealed: bool,
}

pub fn open(storage: &Storage, config: &Config) -> Result<Recovered> {
    let writable = storage.access() == Access::ReadWrite;
    if writable && !storage.exists(NAME)? {
        create(storage, config)?;
    }
    let raw = storage.open_file(NAME)?;
    let (newer, older) = Master::read_both(&raw)?;
    let sealed = older.as_ref().is_some_and(|older| older.state.committed == newer.state.committed);
    let mut file = PageFile::new(raw, newer.page_size(), newer.state.salt.get());
    let (mut master, tail, stands_alone) = match (verify_tail(&file, &newer), older) {
        // The older record was durable before the newer was written, and its pages with it.
        (Err(Error::Corrupt(_)), Some(older)) if newer.is_unproven() => {
            check_length(&file, &older)?;
            (older, Vec::new(), true)
        }
        (tail, older) => (newer, tail?, older.is_none()),
    };
    if writable {
        // After a process crash or a failed sync, what was just read may not be on the disk.
        let mut buffer = Vec::new();
        for at in tail {
            file.read(at, &mut buffer)?;
            file.write(at.page, at.born, &buffer)?;
        }
        master.write(&mut file.raw, &mut buffer)?;
        if stands_alone {
            // A later write of the same pages could bring a rejected record to life.
            master.erase_other(&mut file.raw)?;
        }
        // Orders the recovered state before any reuse of the pages that it calls free.
        file.sync()?;
        // Orders the file's name, given by this process or one that crashed, before any commit.
        storage.sync_names()?;
    }
    Ok(Recovered { file, master, sealed })
}

fn create(storage: &Storage, config: &Config) -> Result<()> {
    let size = PageSize::new(config.page_size).ok_or_else(|| {
        Error::Invalid(format!("the page size {} is not {}", config.page_size, PageSize::VALID))
    })?;
    if config.max_size < MASTERS_SIZE {
        return Err(Error::Full);
    }
    let mut file = storage.create_file(UNFINISHED_NAME)?;
    let mut fill = || {
        file.resize(MASTERS_SIZE)?;
        let mut master = Master::empty(size, storage.entropy());
        for sequence in 0..2 {
            master.state.sequence.set(sequence);
            master.write(&mut file, &mut Vec::new())?;
        }
        // Orders the master records before the name that makes the file a store.
        file.sync()?;
        storage.rename(UNFINISHED_NAME, NAME)
    };
    // If the leftover cannot be removed either, the next attempt overwrites it.
    fill().inspect_err(|_| drop(storage.remove(UNFINISHED_NAME)))
}

/// Verifies and lists the pages that were to become durable together with `master`.
fn verify_tail(file: &PageFile, master: &Master) -> Result<Vec<PageRef>> {
    check_length(file, master)?;
    let mut tail = Vec::new();
    audit::walk(file, master, master.state.proven, &mut |found| {
        if let Found::Used(at) = found {
            tail.push(at);
        }
        if tail.len() > MAX_UNPROVEN {
            return Err(Error::corrupt("the master record has too many unproven pages"));
        }
        Ok(())
    })?;
    Ok(tail)
}

fn check_length(file: &PageFile, master: &Master) -> Result<()> {
    let (name, has, needs) = (file.raw.name(), file.pages(), master.state.file_pages.get());
    if has < needs {
        return Err(Error::corrupt(format_args!("{name} is cut to {has} of its {needs} pages")));
    }
    Ok(())
}
