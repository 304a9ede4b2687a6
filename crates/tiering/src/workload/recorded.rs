//! Records the block requests of one of our own engines.

use super::Step;
use crate::sim::MICROSECOND;
use crate::{Request, Result, Tiers};
use nvstore_emulator::sim::{Image, Sim};
use nvstore_emulator::{Access, Medium};
use nvstore_engine_core::{Config, EngineSpec};
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use std::collections::BTreeMap;
use std::sync::mpsc;

/// Files get their places on the volume in pieces of this many blocks, as they first touch each.
const EXTENT: u64 = 64;

/// Runs skewed reads and durable updates, half and half, on a traditional engine's files.
pub fn record(engine: &EngineSpec, operations: u32, seed: u64) -> Result<Vec<Step>> {
    let disk = Sim::new(Medium::Disk, Image::new()).storage(Access::ReadWrite);
    let (tiers, (sender, touched)) = (Tiers::over(vec![("disk".into(), disk)])?, mpsc::channel());
    tiers.listen(move |volume, request| _ = sender.send((volume, request.clone())));
    let mut engine = (engine.open)(&tiers.storage(), &Config::default())?;
    let (mut random, mut value) = (Xoshiro256PlusPlus::seed_from_u64(seed), Vec::new());
    for _ in 0..operations {
        let key = ((random.random::<f64>().powi(3) * f64::from(operations)) as u32).to_le_bytes();
        if random.random() {
            engine.get(&key, &mut value)?;
        } else {
            engine.put(&key, &[key[0]; 1000])?;
            engine.commit()?;
            engine.sync()?;
        }
    }
    engine.close()?;

    let (mut extents, mut steps) = (BTreeMap::new(), Vec::new());
    for (volume, Request { mut blocks, is_write }) in touched.try_iter() {
        while !blocks.is_empty() {
            let (next, within) = (extents.len() as u64, blocks.start % EXTENT);
            let start =
                *extents.entry((volume, blocks.start / EXTENT)).or_insert(next) * EXTENT + within;
            let size = (blocks.end - blocks.start).min(EXTENT - within);
            steps.push((Request { blocks: start..start + size, is_write }, 500 * MICROSECOND));
            blocks.start += size;
        }
    }
    Ok(steps)
}
