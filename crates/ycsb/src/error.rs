//! What can stop a run.

/// Why a run has no result.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A workload or a setting cannot be right. The text names it and its valid choices.
    #[error("{0}")]
    Invalid(String),
    /// The workload needs something that the engine does not declare.
    #[error("the engine has no {0}")]
    Skipped(&'static str),
    /// The store holds something other than what the operations imply.
    #[error("verification failed: {0}")]
    Mismatch(String),
    /// Writes left no trace in the device model, so the counts would mean nothing.
    #[error("the workload writes, but no store was traced; an engine must write through Storage")]
    Untraced,
    /// The cancel flag was set.
    #[error("interrupted")]
    Cancelled,
    /// An engine or its storage failed.
    #[error(transparent)]
    Engine(#[from] nvstore_engine_core::Error),
    /// A [`Target`](crate::Target) that is not an engine failed.
    #[error(transparent)]
    Foreign(Box<dyn std::error::Error + Send + Sync>),
}

/// A result whose error is [`Error`] unless stated.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// Wraps the error of a store that is not an engine.
    pub fn foreign(cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::Foreign(Box::new(cause))
    }
}

/// Refuses a setting outside `range`, and so any NaN.
pub(crate) fn ensure_within<T: PartialOrd + std::fmt::Display>(
    name: &str,
    value: T,
    range: std::ops::RangeInclusive<T>,
) -> Result<()> {
    if range.contains(&value) {
        return Ok(());
    }
    Err(Error::Invalid(format!("{name} is {value}; use {} to {}", range.start(), range.end())))
}

/// Makes room for `more` items, or says that `what` does not fit.
pub(crate) fn reserve<T>(items: &mut Vec<T>, more: u64, what: &str) -> Result<()> {
    let reserved = usize::try_from(more).is_ok_and(|more| items.try_reserve_exact(more).is_ok());
    reserved
        .then_some(())
        .ok_or_else(|| Error::Invalid(format!("too many {what} to fit in memory")))
}
