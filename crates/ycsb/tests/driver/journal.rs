//! The smallest durable engine: a map, and a file of every put. It can be given a flaw.

use nvstore_emulator::{File, Storage};
use nvstore_engine_core::{
    Capabilities, Config, Direction, Engine, EngineSpec, Footprint, KeyRange, Result, Visitor,
};
use std::collections::BTreeMap;

pub const SOUND: u8 = 0;
/// Ignores puts to keys that it has.
pub const DROPS_UPDATES: u8 = 1;
/// Serves updates, but writes blanks to its file in their place.
pub const FORGETS_UPDATES: u8 = 2;
/// Never writes its file.
pub const VOLATILE: u8 = 3;
/// Holds a key that nobody put.
pub const INVENTS_A_KEY: u8 = 4;

pub fn journal<const FLAW: u8>() -> EngineSpec {
    let capabilities = Capabilities { scans: true, ..Capabilities::default() };
    EngineSpec { name: "journal", capabilities, open: open::<FLAW> }
}

struct Journal<const FLAW: u8> {
    records: BTreeMap<Vec<u8>, Vec<u8>>,
    file: File,
}

fn open<const FLAW: u8>(storage: &Storage, _: &Config) -> Result<Box<dyn Engine>> {
    let open = if storage.exists("journal")? { Storage::open_file } else { Storage::create_file };
    let file = open(storage, "journal")?;
    let mut bytes = vec![0; file.len() as usize];
    file.read(0, &mut bytes)?;
    let (mut rest, mut records) = (&bytes[..], BTreeMap::new());
    let mut next = || {
        let (len, tail) = rest.split_first_chunk()?;
        let (item, tail) = tail.split_at(u32::from_le_bytes(*len) as usize);
        rest = tail;
        Some(item.to_vec())
    };
    records.extend(std::iter::from_fn(|| next().zip(next())).filter(|(key, _)| !key.is_empty()));
    if FLAW == INVENTS_A_KEY {
        records.insert(b"stray".to_vec(), Vec::new());
    }
    Ok(Box::new(Journal::<FLAW> { records, file }))
}

impl<const FLAW: u8> Engine for Journal<FLAW> {
    fn get(&self, key: &[u8], value: &mut Vec<u8>) -> Result<bool> {
        Ok(self.records.get(key).map(|found| value.clone_from(found)).is_some())
    }

    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        let is_update = self.records.contains_key(key);
        if !(is_update && FLAW == DROPS_UPDATES) {
            self.records.insert(key.to_vec(), value.to_vec());
        }
        let logged = match FLAW {
            VOLATILE => return Ok(()),
            FORGETS_UPDATES if is_update => [&[][..]; 2],
            _ => [key, value],
        };
        for item in logged {
            let framed = [&(item.len() as u32).to_le_bytes(), item].concat();
            self.file.write(self.file.len(), &framed)?;
        }
        Ok(())
    }

    fn delete(&mut self, _: &[u8]) -> Result<bool> {
        unreachable!("no workload deletes")
    }

    fn sync(&mut self) -> Result<()> {
        self.file.sync()
    }

    fn scan(&self, range: KeyRange, _: Direction, visit: &mut Visitor) -> Result<()> {
        let mut records = self.records.range::<[u8], _>((range.low, range.high));
        let _ = records.try_for_each(|(key, value)| visit(key, value));
        Ok(())
    }

    fn footprint(&self) -> Footprint {
        Footprint { log: self.file.len(), ..Footprint::default() }
    }
}
