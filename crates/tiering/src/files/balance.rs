//! Runs the manager on real directories.

use super::system::timed;
use super::volume::Volume;
use super::{Shelf, Tiers, VolumeStatus, finish, lock};
use crate::workload::Pattern;
use crate::{Aware, BLOCK, Copying, Manager, Meter, Model, Move, Result, Sample, Tenant, Tier};
use nvstore_emulator::{Medium, Storage};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

const PROBE: &str = "tiers.probe";
const PROBE_BLOCKS: u64 = 256;
const PROBE_REQUESTS: usize = 16;

/// The manager leaves this share of a file system free.
const RESERVE: u64 = 10;

pub struct Balancer {
    models: Vec<Model>,
    last_round: Instant,
    /// The moves that it has begun, by volume, and when.
    chosen: BTreeMap<u64, (Move, Instant)>,
}

impl Tiers {
    /// Lets [`balance`](Self::balance) move volumes to tiers on tmpfs, which a power cut empties.
    #[must_use]
    pub fn trusting_tmpfs(self) -> Self {
        Self { trusts_tmpfs: true, ..self }
    }

    /// One round of the paper's manager, to be called every few seconds. It may begin one lazy move,
    /// and finishes those that are now worth copying. It returns the volumes that it acted on.
    ///
    /// The first call only trains a model of each tier, with about 200 synced requests.
    pub fn balance(&self) -> Result<Vec<VolumeStatus>> {
        let (mut slot, volumes) = (lock(&self.balancer), self.all());
        let Some(balancer) = &mut *slot else {
            let models =
                self.shared.tiers.iter().map(|it| train(&it.storage)).collect::<Result<_>>()?;
            volumes.iter().for_each(|(_, volume)| _ = lock(&volume.meter).take());
            *slot = Some(Balancer { models, last_round: Instant::now(), chosen: BTreeMap::new() });
            return Ok(Vec::new());
        };
        let now = Instant::now();
        let seconds = (now - std::mem::replace(&mut balancer.last_round, now)).as_secs_f64();
        let tenants = &Vec::from_iter(volumes.iter().map(|(_, volume)| tenant(volume)));
        let tiers = self
            .shared
            .tiers
            .iter()
            .zip(&balancer.models)
            .map(|(shelf, model)| tier(shelf, model, self.trusts_tmpfs));
        let tiers = &Vec::from_iter(tiers);
        let (scheme, threshold) = (&Aware(Copying::Lazy), Manager::THRESHOLD);
        let manager = Manager { scheme, threshold, tiers, tenants, seconds };

        // An engine's next file is taken to be like its busiest.
        let busiest = tenants
            .iter()
            .max_by_key(|it| it.load.requests() as u64)
            .filter(|it| it.load.requests() > 0.0);
        if let Some(tier) = busiest.and_then(|it| manager.place(it.blocks.max(1), it.load)) {
            self.shared.new_volumes_tier.store(tier, Relaxed);
        }
        let is_moving = |id| volumes.iter().any(|(_, it)| it.id == id && it.progress().is_some());
        balancer.chosen.retain(|&id, _| is_moving(id));
        let begun = manager.plan();
        if let Some(chosen) = begun {
            volumes[chosen.tenant].1.begin_move(chosen.to)?;
            balancer.chosen.insert(volumes[chosen.tenant].1.id, (chosen, now));
        }
        let mut acted = Vec::new();
        for (index, (name, volume)) in volumes.iter().enumerate() {
            // A move from before the last opening has no known gain, and is finished at once.
            let is_due = volume.progress().is_some_and(|(_, left)| {
                balancer.chosen.get(&volume.id).is_none_or(|(chosen, began)| {
                    manager.should_copy(chosen, left, began.elapsed().as_secs_f64())
                })
            });
            if is_due {
                finish(volume)?;
            }
            if is_due || begun.is_some_and(|chosen| chosen.tenant == index) {
                acted.push(volume.status(name.clone()));
            }
        }
        Ok(acted)
    }
}

fn tenant(volume: &Arc<Volume>) -> Tenant {
    let load = lock(&volume.meter).take();
    let (blocks, is_moving) = (volume.len().div_ceil(BLOCK), volume.progress().is_some());
    Tenant { tier: volume.tier(), blocks, load, is_moving }
}

fn tier<'a>(shelf: &Shelf, model: &'a Model, trusts_tmpfs: bool) -> Tier<'a> {
    let space = shelf.directory.as_ref().and_then(|handle| rustix::fs::fstatvfs(handle).ok());
    let [capacity, free] = space
        .map_or([0; 2], |it| [it.f_blocks, it.f_bavail].map(|units| units * it.f_frsize / BLOCK));
    let is_safe = trusts_tmpfs || shelf.storage.medium() != Medium::Tmpfs;
    let shares_bus = matches!(shelf.storage.medium(), Medium::Dax { .. });
    Tier {
        model,
        capacity,
        room: if is_safe { free.saturating_sub(capacity / RESERVE) } else { 0 },
        shares_bus,
        is_copying: false,
    }
}

fn train(storage: &Storage) -> Result<Model> {
    let mut file = storage.create_file(PROBE)?;
    storage.remove(PROBE)?;
    let mut bytes = vec![1; (PROBE_BLOCKS * BLOCK) as usize];
    file.write(0, &bytes)?;
    file.sync()?;
    let shapes = [0.0, 0.25, 0.5, 0.75, 1.0]
        .into_iter()
        .flat_map(|it| [1, 2, 4, 8, 16].map(|size| (it, size)));
    let mut sample = |(write_ratio, size)| {
        let pattern = Pattern {
            write_ratio,
            size,
            depth: 1,
            write_randomness: 0.5,
            read_randomness: 0.5,
            think: 0,
        };
        let mut meter = Meter::default();
        for request in pattern.requests(PROBE_BLOCKS, size).take(PROBE_REQUESTS) {
            let (offset, bytes) =
                (request.blocks.start * BLOCK, &mut bytes[..(size * BLOCK) as usize]);
            let spent = timed(|| match request.is_write {
                true => file.write(offset, bytes).and_then(|()| file.sync()),
                false => file.read(offset, bytes),
            })?;
            meter.observe(&request, spent);
        }
        let load = meter.take();
        Ok(Sample {
            features: load.features(f64::MAX, 1.0),
            latency_us: load.latency_us().unwrap_or(0.0),
        })
    };
    Model::train(&shapes.map(&mut sample).collect::<Result<Vec<_>>>()?)
}
