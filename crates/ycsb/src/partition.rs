//! One engine instance under the driver, and the threads that drive several.

use crate::control::Meter;
use crate::{Contents, Control, GroupCommit, Phase, Result, Script, Share, Timing};
use nvstore_emulator::{Access, Probe, Storage};
use nvstore_engine_core::{Config, Engine, EngineSpec, Footprint};
use std::path::{Path, PathBuf};
use std::{panic, thread};

/// Records verified between reports of progress.
const VERIFY_STRETCH: u64 = 1024;

pub struct Partition {
    pub engine: Box<dyn Engine>,
    /// The largest footprint seen at any pause.
    pub peak: Footprint,
    scans: bool,
}

impl Partition {
    pub fn path(directory: &Path, share: Share) -> PathBuf {
        directory.join(format!("partition-{}", share.index))
    }

    pub fn open(
        spec: &EngineSpec,
        config: &Config,
        path: &Path,
        probe: Option<Probe>,
    ) -> Result<Self> {
        let mut storage = Storage::open(path, Access::ReadWrite)?;
        if let Some(probe) = probe {
            storage = storage.with_probe(probe);
        }
        let engine = (spec.open)(&storage, config)?;
        Ok(Self { engine, peak: Footprint::default(), scans: spec.capabilities.scans })
    }

    pub fn play(&mut self, script: &Script, group: u32, meter: &Meter) -> Result<Timing> {
        let mut watch = |target: &GroupCommit| {
            self.peak =
                std::cmp::max_by_key(self.peak, target.engine().footprint(), Footprint::total);
        };
        let mut target = GroupCommit::new(self.engine.as_mut(), group);
        let timing = script.play_with_pauses(&mut target, |target, played| {
            watch(target);
            meter.advance(played)
        })?;
        watch(&target);
        Ok(timing)
    }

    fn verify(&mut self, contents: &Contents, meter: &Meter) -> Result<u64> {
        let (mut target, mut verified) = (GroupCommit::new(self.engine.as_mut(), 1), 0u64);
        let payload = contents.verify_values(&mut target, || {
            verified += 1;
            if verified.is_multiple_of(VERIFY_STRETCH) {
                meter.advance(VERIFY_STRETCH)
            } else {
                Ok(())
            }
        })?;
        if self.scans {
            contents.verify_keys(&mut target)?;
        }
        Ok(payload)
    }
}

/// Compares each partition with its model, and returns the payload of all.
pub fn verify_all(
    partitions: &mut [Partition],
    models: &[&Contents],
    control: Control,
) -> Result<u64> {
    let records = models.iter().map(|contents| contents.records()).sum();
    let meter = Meter::start(control, Phase::Verifying, records);
    let pairs = partitions.iter_mut().zip(models);
    let payloads = in_parallel(pairs, |(partition, contents)| partition.verify(contents, &meter))?;
    Ok(payloads.iter().sum())
}

/// Does `work` on each item in a thread of its own. The first takes the calling thread, so a
/// single partition starts none.
pub fn in_parallel<I: Send, T: Send>(
    items: impl IntoIterator<Item = I>,
    work: impl Fn(I) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let (mut items, work) = (items.into_iter(), &work);
    thread::scope(|scope| {
        let first = items.next();
        let others: Vec<_> = items.map(|item| scope.spawn(move || work(item))).collect();
        let join = |other: thread::ScopedJoinHandle<_>| {
            other.join().unwrap_or_else(|cause| panic::resume_unwind(cause))
        };
        first.map(work).into_iter().chain(others.into_iter().map(join)).collect()
    })
}
