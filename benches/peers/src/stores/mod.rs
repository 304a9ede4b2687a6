//! The stores that are compared. To add one, implement `Target` for it in a file of its own, with
//! every write durable when it returns, and list it in [`Contender::all`].

mod lmdb;
mod ours;

use crate::work::{Figures, Work};
use anyhow::Result;
use heed::EnvFlags;
use lmdb::Lmdb;
use nvstore::EngineKind;
use nvstore_ycsb::Target;
use ours::Ours;
use std::path::Path;

type Measure = dyn Fn(&Work, &Path) -> Result<Figures>;

/// One setup of one store.
pub struct Contender {
    pub name: String,
    /// The peer that it is a setup of, or `None` for nvstore. A peer's fastest setup counts.
    pub peer: Option<&'static str>,
    /// Takes one round in an empty folder.
    pub measure: Box<Measure>,
}

impl Contender {
    pub fn all(engines: &[EngineKind]) -> Vec<Self> {
        let ours = |&engine: &EngineKind| {
            Self::new(&engine.to_string(), None, move |_, folder| Ours::open(engine, folder))
        };
        let lmdb = |name, flags| {
            Self::new(name, Some("LMDB"), move |work, folder| Lmdb::open(flags, work, folder))
        };
        let peers = [lmdb("LMDB", EnvFlags::empty()), lmdb("LMDB WRITE_MAP", EnvFlags::WRITE_MAP)];
        engines.iter().map(ours).chain(peers).collect()
    }

    fn new<T: Target>(
        name: &str,
        peer: Option<&'static str>,
        open: impl Fn(&Work, &Path) -> Result<T> + 'static,
    ) -> Self {
        let measure = move |work: &Work, folder: &Path| work.measure(open(work, folder)?, folder);
        Self { name: name.into(), peer, measure: Box::new(measure) }
    }
}
