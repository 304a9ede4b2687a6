//! An open store: its directory, its engine, and the locking between threads.

mod directory;
mod meta;
mod reentry;
mod writer;

pub use directory::Directory;
pub use writer::Writer;

use crate::iter::Source;
use crate::{Error, Options, Result};
use meta::Meta;
use nvstore_engine_core::{Direction, Engine, KeyRange, Visitor};
use reentry::Identity;
use std::sync::{PoisonError, RwLock, RwLockReadGuard};
use writer::Transaction;

pub struct Store {
    engine: RwLock<Box<dyn Engine>>,
    identity: Identity,
    _directory: Directory,
}

impl Store {
    pub fn open(directory: Directory, options: &Options) -> Result<Self> {
        let open = |meta: Meta| {
            (meta.engine.spec().open)(&meta.files(&directory.storage), &options.config)
        };
        let engine = Meta::open_or_create(&directory.storage, options.engine, open)?;
        Ok(Self { engine: RwLock::new(engine), identity: Identity::new(), _directory: directory })
    }

    #[inline]
    pub fn write_key<T>(
        &self,
        _key: &[u8],
        work: impl FnOnce(&mut dyn Engine) -> Result<T>,
    ) -> Result<T> {
        self.identity.ensure_outside()?;
        let mut engine = self.engine.write().unwrap_or_else(PoisonError::into_inner);
        let mut transaction = Transaction::new(&mut **engine);
        let outcome = work(transaction.engine)?;
        transaction.commit().map(|()| outcome)
    }

    pub fn write_all<T, E: From<Error>>(
        &self,
        work: impl FnOnce(&mut dyn Writer) -> Result<T, E>,
    ) -> Result<T, E> {
        let _inside = self.identity.enter()?;
        let mut engine = self.engine.write().unwrap_or_else(PoisonError::into_inner);
        let mut transaction = Transaction::new(&mut **engine);
        let outcome = work(&mut transaction)?;
        transaction.commit()?;
        Ok(outcome)
    }

    pub fn read_all<T>(&self, work: impl FnOnce(&dyn Source) -> T) -> Result<T> {
        let engine = self.read()?;
        let _inside = self.identity.enter()?;
        Ok(work(&View(&**engine)))
    }

    pub fn check(&self) -> Result<()> {
        self.read()?.check()
    }

    #[inline]
    fn read(&self) -> Result<RwLockReadGuard<'_, Box<dyn Engine>>> {
        self.identity.ensure_outside()?;
        Ok(self.engine.read().unwrap_or_else(PoisonError::into_inner))
    }
}

impl Source for Store {
    #[inline]
    fn get(&self, key: &[u8], value: &mut Vec<u8>) -> Result<bool> {
        self.read()?.get(key, value)
    }

    fn scan(&self, range: KeyRange, direction: Direction, visit: &mut Visitor) -> Result<()> {
        self.read_all(|view| view.scan(range, direction, visit))?
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        // Every commit is durable already; a store that fails to close recovers as after a crash.
        let _ = self.engine.get_mut().unwrap_or_else(PoisonError::into_inner).close();
    }
}

struct View<'a>(&'a dyn Engine);

impl Source for View<'_> {
    fn get(&self, key: &[u8], value: &mut Vec<u8>) -> Result<bool> {
        self.0.get(key, value)
    }

    fn scan(&self, range: KeyRange, direction: Direction, visit: &mut Visitor) -> Result<()> {
        self.0.scan(range, direction, visit)
    }
}
