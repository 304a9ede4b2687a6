//! The one error type of every layer.

use std::io;

/// What can go wrong in a store.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The write needs space that the store's maximum size or the disk does not allow. Nothing
    /// changed, and reads and deletes still work.
    #[error("the store is full: it has reached its maximum size, or the disk has no room")]
    Full,
    /// Another process, or another handle in this one, has the store open.
    #[error("the store is locked: another process has it open, or another handle in this one")]
    Locked,
    /// Stored bytes fail their checksum or make no sense. The text says which.
    #[error("the store is damaged: {0}")]
    Corrupt(String),
    /// A key or value is past its limit.
    #[error("{what} of {size} bytes is over the limit of {limit}")]
    TooLarge {
        /// What was too large.
        what: &'static str,
        /// Its size in bytes.
        size: u64,
        /// The most that is allowed.
        limit: u64,
    },
    /// The `inp` engine has more data than the memory that it may use. Nothing changed.
    #[error(
        "the inp engine keeps all its data in memory, and needs more than the {limit} bytes that \
         it may use; allow it more, or use another engine"
    )]
    OutOfMemory {
        /// The bytes that one partition may use.
        limit: u64,
    },
    /// An argument or option cannot be right. The text names it.
    #[error("{0}")]
    Invalid(String),
    /// A typed table holds a key or value of another type. The store is not damaged.
    #[error("{0}")]
    WrongType(String),
    /// The engine or medium cannot do this.
    #[error("{0} is not supported")]
    Unsupported(String),
    /// A write to a store that was opened for reading.
    #[error("the store is open for reading only")]
    ReadOnly,
    /// A store was used from inside one of its own transactions or scans, which would deadlock.
    #[error("the store was used inside one of its own transactions or scans; use the transaction")]
    Reentered,
    /// An earlier write or sync failed, so what is durable is unknown until the store is reopened.
    #[error("an earlier write or sync failed; reopen the store before writing again")]
    Poisoned,
    /// This node of a cluster cannot do that now, for the reason given. Nothing changed.
    #[error("{0}")]
    Unavailable(String),
    /// Other nodes did not confirm a commit. It may or may not survive, and never in part.
    #[error("the commit may or may not survive: {0}")]
    Unconfirmed(String),
    /// The operating system refused.
    #[error("cannot {action}: {cause}")]
    Io {
        /// What was being done, and to which file.
        action: String,
        /// The system's answer.
        cause: io::Error,
    },
}

/// A result whose error is [`Error`] unless stated.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// Damage, described by `what`.
    #[cold]
    pub fn corrupt(what: impl std::fmt::Display) -> Self {
        Self::Corrupt(what.to_string())
    }

    /// The same error again, for a second caller who is to be told.
    #[cold]
    pub fn duplicate(&self) -> Self {
        match self {
            Self::Full => Self::Full,
            Self::Locked => Self::Locked,
            Self::Corrupt(what) => Self::Corrupt(what.clone()),
            &Self::TooLarge { what, size, limit } => Self::TooLarge { what, size, limit },
            &Self::OutOfMemory { limit } => Self::OutOfMemory { limit },
            Self::Invalid(what) => Self::Invalid(what.clone()),
            Self::WrongType(what) => Self::WrongType(what.clone()),
            Self::Unsupported(what) => Self::Unsupported(what.clone()),
            Self::ReadOnly => Self::ReadOnly,
            Self::Reentered => Self::Reentered,
            Self::Poisoned => Self::Poisoned,
            Self::Unavailable(why) => Self::Unavailable(why.clone()),
            Self::Unconfirmed(why) => Self::Unconfirmed(why.clone()),
            Self::Io { action, cause } => Self::Io {
                action: action.clone(),
                cause: io::Error::new(cause.kind(), cause.to_string()),
            },
        }
    }

    /// The error of a commit that may have survived. It is never [`Error::Full`], which promises
    /// that nothing changed.
    #[cold]
    pub fn in_doubt(self) -> Self {
        match self {
            Self::Full => {
                Self::Io { action: "commit".into(), cause: io::ErrorKind::StorageFull.into() }
            }
            other => other,
        }
    }

    /// A failed system call, or [`Error::Full`] if it failed for lack of space.
    #[cold]
    pub fn io(action: impl std::fmt::Display, cause: impl Into<io::Error>) -> Self {
        use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        let cause = cause.into();
        match cause.kind() {
            StorageFull | QuotaExceeded | FileTooLarge => Self::Full,
            _ => Self::Io { action: action.to_string(), cause },
        }
    }
}
