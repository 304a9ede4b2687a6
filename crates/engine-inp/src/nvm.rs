//! `nvm-inp`: the table lives in a persistent pool, whose commit protocol is all the recovery
//! that it needs.

use crate::table::Table;
use nvstore_engine_core::{
    Capabilities, Direction, Engine, EngineSpec, Event, Footprint, KeyRange, Result, Visitor,
};
use nvstore_nvm_alloc::Pool;

/// The NVM-aware in-place engine.
pub const NVM_INP: EngineSpec = EngineSpec {
    name: NAME,
    capabilities: Capabilities::NVM_AWARE,
    open: |storage, config| {
        Ok(Box::new(NvmInPlace(Table::open(storage, config, || config.open_pool(storage, NAME))?)))
    },
};

const NAME: &str = "nvm-inp";

struct NvmInPlace(Table);

impl Engine for NvmInPlace {
    fn get(&self, key: &[u8], value: &mut Vec<u8>) -> Result<bool> {
        self.0.get(key, value)
    }

    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.0.put(key, value)
    }

    fn patch(&mut self, key: &[u8], offset: usize, bytes: &[u8]) -> Result<bool> {
        self.0.patch(key, offset, bytes)
    }

    fn delete(&mut self, key: &[u8]) -> Result<bool> {
        self.0.delete(key)
    }

    fn scan(&self, range: KeyRange, direction: Direction, visit: &mut Visitor) -> Result<()> {
        self.0.scan(range, direction, visit)
    }

    fn put_note(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.0.put_note(key, value)
    }

    fn prepare(&mut self) -> Result<()> {
        self.0.pool.prepare()
    }

    fn commit(&mut self) -> Result<()> {
        self.0.pool.commit();
        Ok(())
    }

    fn rollback(&mut self) -> Result<()> {
        self.0.rollback();
        Ok(())
    }

    fn sync(&mut self) -> Result<()> {
        self.0.sync()?;
        Pool::shrink(&mut self.0, Table::relocate)
    }

    fn trim(&mut self) -> Result<()> {
        self.0.pool.trim()
    }

    fn check(&self) -> Result<()> {
        self.0.check()
    }

    fn footprint(&self) -> Footprint {
        self.0.footprint()
    }

    fn events(&self) -> Vec<Event> {
        self.0.events()
    }

    fn close(&mut self) -> Result<()> {
        self.0.sync()?;
        self.0.pool.close()
    }
}
