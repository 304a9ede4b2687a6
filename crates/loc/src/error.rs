//! What the simulator refuses.

use std::fmt::Display;
use std::ops::RangeInclusive;

/// Why a machine could not be built, an instruction failed, or a trace could not be made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is out of range or unknown. The text names it.
    #[error("{0}")]
    Invalid(String),
    /// A transaction wrote more than the hardware can count or its log can hold.
    #[error(
        "the transaction needs more than the {limit} logged blocks of 64 bytes that this hardware \
         allows, and was aborted"
    )]
    TransactionTooLarge {
        /// The most blocks. One that is written again after it overflowed counts again.
        limit: usize,
    },
    /// An access passes the end of the data.
    #[error("the data ends at {end}, before the {len} bytes at {offset}")]
    OutOfBounds {
        /// Where the access starts.
        offset: u64,
        /// Its length.
        len: usize,
        /// The length of the data.
        end: usize,
    },
    /// A store, commit or abort came outside a transaction.
    #[error("no transaction is open")]
    NoTransaction,
    /// A begin or flush came inside a transaction.
    #[error("a transaction is already open; commit or abort it first")]
    InTransaction,
    /// The baseline was asked to abort.
    #[error("the baseline has no transactions, so it cannot abort")]
    CannotAbort,
    /// The traced program did what the machine cannot replay.
    #[error("only a program that keeps everything in one persistent region can be traced")]
    Untraceable,
    /// The simulator is at fault.
    #[error("after {0}, memory does not hold what the traced program wrote")]
    Diverged(crate::Protocol),
    /// The emulator or a traced engine failed.
    #[error(transparent)]
    Emulator(#[from] nvstore_emulator::Error),
    /// The YCSB driver failed.
    #[error(transparent)]
    Ycsb(#[from] nvstore_ycsb::Error),
}

/// A result whose error is [`Error`] unless stated.
pub type Result<T, E = Error> = std::result::Result<T, E>;

pub(crate) fn within<T: PartialOrd + Display>(
    what: &str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<()> {
    if range.contains(&value) {
        return Ok(());
    }
    Err(Error::Invalid(format!("{what} is {value}; use {} to {}", range.start(), range.end())))
}

/// The one of `all` that has this name.
pub(crate) fn named<T: Copy + Display>(what: &str, name: &str, all: &[T]) -> Result<T> {
    all.iter().copied().find(|one| one.to_string().eq_ignore_ascii_case(name)).ok_or_else(|| {
        let choices = Vec::from_iter(all.iter().map(T::to_string)).join(", ");
        Error::Invalid(format!("unknown {what} {name:?}; choose from {choices}"))
    })
}
