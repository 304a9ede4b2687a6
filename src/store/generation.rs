//! One set of a store's files, opened.

use super::intent::Intent;
use super::meta::Meta;
use crate::{Error, Result};
use nvstore_emulator::Storage;
use nvstore_engine_core::{Config, Engine, UNFINISHED_POOL};
use std::path::Path;

pub struct Generation {
    pub engines: Vec<Box<dyn Engine>>,
    /// `None` with one partition.
    pub intent: Option<Intent>,
}

impl Generation {
    /// Makes the files, durably.
    pub fn create(storage: &Storage, meta: Meta, config: &Config) -> Result<Self> {
        let files = meta.files(storage);
        // First, since making an engine syncs the directory.
        let intent = (meta.partitions > 1).then(|| Intent::create(&files, config)).transpose()?;
        let create = |index| (meta.engine.spec().open)(&partition_files(&files, index), config);
        Ok(Self { engines: (0..meta.partitions).map(create).collect::<Result<_>>()?, intent })
    }

    /// Has the pool that is about to be made go on a DAX device.
    pub fn link(storage: &Storage, meta: Meta, device: &Path) -> Result<()> {
        partition_files(&meta.files(storage), 0).link_device(UNFINISHED_POOL, device)
    }

    pub fn open(storage: &Storage, meta: Meta, config: &Config) -> Result<Self> {
        let files = meta.files(storage);
        let open = |index| {
            let files = partition_files(&files, index);
            // An engine would take a partition with no files for a new one.
            if files.list()?.iter().all(|name| name.ends_with(".new")) {
                return Err(Error::corrupt(format_args!(
                    "the files of partition {index} are missing"
                )));
            }
            (meta.engine.spec().open)(&files, config)
        };
        let mut engines = (0..meta.partitions).map(open).collect::<Result<Vec<_>>>()?;
        let intent = (meta.partitions > 1).then(|| Intent::recover(&files, config, &mut engines));
        Ok(Self { intent: intent.transpose()?, engines })
    }
}

fn partition_files(files: &Storage, index: usize) -> Storage {
    files.scoped(&format!("p{index}."))
}
