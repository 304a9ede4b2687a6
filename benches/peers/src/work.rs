//! The operations that every store is given, and one store's round of them.

use anyhow::Result;
use nvstore_ycsb::{
    Contents, Error, Lengths, Mix, Requests, Schema, Script, Share, Skew, Target, Workload,
};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::{fs, io};

/// Set by Ctrl-C, so that a round ends as an error and its folder is removed.
pub static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

pub struct Work {
    /// Played in this order on one store, the load first.
    pub scripts: Vec<(&'static str, Script)>,
    /// At least the bytes of all keys and values.
    pub payload_limit: u64,
    contents: Contents,
}

/// One store's round.
#[derive(Clone)]
pub struct Figures {
    /// For each script.
    pub ops_per_sec: Vec<f64>,
    /// The blocks of its files, divided by the payload.
    pub size_ratio: f64,
}

impl Work {
    pub fn generate(schema: Schema, records: u64, ops: u64, seed: u64) -> Result<Self> {
        let balanced = Workload { schema, ..Workload::named("balanced", Skew::Low)? };
        let zipfian = |mix| Workload {
            mix,
            requests: Requests::Zipfian,
            scan_lengths: Lengths::constant(50),
            ..balanced.clone()
        };
        let updating = |update: f64| zipfian(Mix { read: 1.0 - update, update, ..Mix::default() });
        let kinds = [
            ("reads", updating(0.0), ops),
            ("50% updates", updating(0.5), ops),
            ("90% updates", updating(0.9), ops),
            ("balanced", balanced.clone(), ops),
            ("scans of 50", zipfian(Mix { scan: 1.0, ..Mix::default() }), ops.div_ceil(20)),
        ];
        let mut contents = Contents::empty(schema, Share::WHOLE)?;
        let mut scripts = vec![("load", contents.load(records)?)];
        for (offset, (name, workload, ops)) in (0..).zip(kinds) {
            scripts.push((name, contents.generate(&workload, ops, seed.wrapping_add(offset))?));
        }
        Ok(Self { scripts, payload_limit: records * schema.max_record_bytes(), contents })
    }

    /// Plays everything against an empty store whose files are in `folder`, and verifies it.
    pub fn measure(&self, mut store: impl Target, folder: &Path) -> Result<Figures> {
        let go_on = || match INTERRUPTED.load(Ordering::Relaxed) {
            true => Err(Error::Cancelled),
            false => Ok(()),
        };
        let mut ops_per_sec = Vec::new();
        for (_, script) in &self.scripts {
            ops_per_sec.push(script.play_with_pauses(&mut store, |_, _| go_on())?.ops_per_sec());
        }
        let payload = self.contents.verify_values(&mut store, go_on)?;
        Ok(Figures { ops_per_sec, size_ratio: allocated(folder)? as f64 / payload as f64 })
    }
}

/// Blocks and not lengths, since a mapped file can be sparse.
fn allocated(path: &Path) -> io::Result<u64> {
    let metadata = fs::symlink_metadata(path)?;
    if !metadata.is_dir() {
        return Ok(metadata.blocks() * 512);
    }
    fs::read_dir(path)?.map(|entry| allocated(&entry?.path())).sum()
}
