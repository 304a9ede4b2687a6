//! Why a call failed, and whether to make it again.

use std::time::{Duration, Instant};

/// What can go wrong with a dataset.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Another node has committed or acquired a page that this call used, or the cluster has
    /// recovered meanwhile. Nothing changed, and the stores have been dropped: try again.
    #[error("another node has changed or is changing a page that this call used; try again")]
    Conflict,
    /// A node that is needed cannot be reached. Nothing changed.
    #[error("the cluster is not available: {0}")]
    Unavailable(String),
    /// A node failed in the middle of the commit, which survives whole or not at all.
    #[error("the commit may or may not survive: {0}")]
    Unconfirmed(String),
    /// No dataset has this name.
    #[error("there is no dataset {0:?}")]
    UnknownDataset(String),
    /// Something else in this process is mapped where the dataset has to be.
    #[error(
        "the addresses {start:#x} to {end:#x} are taken in this process; a dataset can be open \
         once in each"
    )]
    AddressTaken {
        /// The first.
        start: u64,
        /// The one after the last.
        end: u64,
    },
    /// The kernel cannot hand page faults to this process.
    #[error(
        "userfaultfd with write protection is not available ({0}); it needs Linux 5.11 or later, and must not be blocked, as it is in Docker by default"
    )]
    NoUserfaultfd(String),
    /// An argument or input cannot be right. The text names it.
    #[error("{0}")]
    Invalid(String),
    /// This node's own store failed.
    #[error(transparent)]
    Store(#[from] nvstore::Error),
    /// A setting is wrong, or this node cannot listen.
    #[error(transparent)]
    Network(#[from] nvstore_net::Error),
}

/// A result whose error is [`Error`] unless stated.
pub type Result<T, E = Error> = std::result::Result<T, E>;

const FIRST_PAUSE: Duration = Duration::from_micros(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(1);
const RETRYING: Duration = Duration::from_secs(10);

/// Calls `work` until it gives anything but [`Error::Conflict`], for 10 seconds at most. The pauses
/// between are random and growing, so that rivals fall out of step.
pub fn retry<T>(mut work: impl FnMut() -> Result<T>) -> Result<T> {
    let (mut since, mut longest) = (None, FIRST_PAUSE);
    loop {
        let outcome = work();
        if !matches!(outcome, Err(Error::Conflict))
            || since.get_or_insert_with(Instant::now).elapsed() > RETRYING
        {
            return outcome;
        }
        let random = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ());
        std::thread::sleep(longest * u32::from(random as u8) / 256);
        longest = LONGEST_PAUSE.min(2 * longest);
    }
}

impl Error {
    pub(crate) fn invalid(cause: impl std::fmt::Display) -> Self {
        Self::Invalid(cause.to_string())
    }

    /// The error of a commit that may have been decided.
    pub(crate) fn in_doubt(self) -> Self {
        match self {
            Self::Unavailable(cause) | Self::Unconfirmed(cause) => Self::Unconfirmed(cause),
            other => Self::Unconfirmed(other.to_string()),
        }
    }
}
