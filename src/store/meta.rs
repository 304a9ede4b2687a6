//! The file that makes a directory a store.

use crate::{EngineKind, Error, Result};
use nvstore_emulator::Storage;
use nvstore_engine_core::journal::{PREAMBLE, Stamp};

const NAME: &str = "nvstore";
const UNFINISHED: &str = "nvstore.new";

#[derive(Debug, Clone, Copy)]
pub struct Meta {
    pub engine: EngineKind,
}

impl Meta {
    pub fn files(&self, storage: &Storage) -> Storage {
        storage.scoped("g0p0.")
    }

    pub fn open_or_create<T>(
        storage: &Storage,
        engine: EngineKind,
        open: impl FnOnce(Self) -> Result<T>,
    ) -> Result<T> {
        let stamp = |kind: EngineKind| Stamp::UNSALTED.preamble([b'0' + kind as u8; 8]);
        if storage.exists(NAME)? {
            let mut found = [0; PREAMBLE];
            storage.open_file(NAME)?.read(0, &mut found)?;
            let engine = EngineKind::ALL.into_iter().find(|&kind| stamp(kind) == found);
            return open(Self { engine: engine.ok_or_else(|| Error::corrupt("unknown engine"))? });
        }
        let mut file = storage.create_file(UNFINISHED)?;
        file.write(0, &stamp(engine))?;
        file.sync()?;
        let opened = open(Self { engine })?;
        storage.rename(UNFINISHED, NAME)?;
        storage.sync_names().map(|()| opened)
    }
}
