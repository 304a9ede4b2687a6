//! The six engines, by name.

use crate::Error;
use nvstore_engine_core::EngineSpec;
use std::fmt;
use std::str::FromStr;

/// The engines as the testbed and the crash lab take them, in the order of [`EngineKind::ALL`].
///
/// ```
/// assert_eq!(nvstore::ENGINES[3].name, "nvm-inp");
/// ```
pub const ENGINES: [EngineSpec; 6] = [
    nvstore_engine_inp::INP,
    nvstore_engine_cow::COW,
    nvstore_engine_log::LOG,
    nvstore_engine_inp::NVM_INP,
    nvstore_engine_cow::NVM_COW,
    nvstore_engine_log::NVM_LOG,
];

/// How a store keeps its data. All six give the same answers and the same durability.
///
/// ```
/// use nvstore::EngineKind;
///
/// assert_eq!("nvm-cow".parse::<EngineKind>()?, EngineKind::NvmCow);
/// assert_eq!(EngineKind::default().to_string(), "nvm-inp");
/// # Ok::<(), nvstore::Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[non_exhaustive]
pub enum EngineKind {
    /// `inp`: everything in memory, with a write-ahead log and checkpoints.
    Inp,
    /// `cow`: a shadow-paged B+tree in a file.
    Cow,
    /// `log`: a log-structured merge tree.
    Log,
    /// `nvm-inp`: records and a B+tree updated in place in a mapped pool.
    #[default]
    NvmInp,
    /// `nvm-cow`: a copy-on-write B+tree in a mapped pool.
    NvmCow,
    /// `nvm-log`: persistent MemTables, frozen and merged, in a mapped pool.
    NvmLog,
}

impl EngineKind {
    /// Every engine: the traditional three, then their NVM-aware twins. A store records
    /// its engine by its place here.
    ///
    /// ```
    /// assert!(nvstore::EngineKind::ALL.contains(&nvstore::EngineKind::Log));
    /// ```
    pub const ALL: [Self; 6] =
        [Self::Inp, Self::Cow, Self::Log, Self::NvmInp, Self::NvmCow, Self::NvmLog];

    /// Whether it keeps everything in a pool of byte-addressable memory.
    ///
    /// ```
    /// assert!(nvstore::EngineKind::NvmCow.is_nvm_aware());
    /// ```
    pub fn is_nvm_aware(self) -> bool {
        self.spec().capabilities.protocols
    }

    pub(crate) fn spec(self) -> EngineSpec {
        ENGINES[self as usize]
    }
}

impl fmt::Display for EngineKind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.spec().name)
    }
}

impl FromStr for EngineKind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let named = |kind: &Self| kind.spec().name.eq_ignore_ascii_case(name.trim());
        Self::ALL.into_iter().find(named).ok_or_else(|| {
            let choices = ENGINES.map(|spec| spec.name).join(", ");
            Error::Invalid(format!("unknown engine {name:?}; choose from {choices}"))
        })
    }
}
