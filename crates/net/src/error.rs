//! Why a connection or a call failed.

use std::fmt::Display;
use std::time::Duration;

/// What can go wrong between nodes.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting cannot be right. The text names it.
    #[error("{0}")]
    Invalid(String),
    /// The other side is of another cluster, service or version, or sent something senseless.
    #[error("{0}")]
    Refused(String),
    /// The other side has closed the connection.
    #[error("the connection was closed")]
    Closed,
    /// Nothing came in this time.
    #[error("no answer in {0:.1?}")]
    Silent(Duration),
    /// The operating system or TLS refused.
    #[error("cannot {action}: {cause}")]
    Io {
        /// What was being done.
        action: String,
        /// The answer.
        cause: String,
    },
}

/// A result whose error is [`Error`] unless stated.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// A failed call.
    pub fn io(action: impl Display, cause: impl Display) -> Self {
        Self::Io { action: action.to_string(), cause: cause.to_string() }
    }

    /// The outcome of `work`, or [`Error::Silent`] if it takes longer than `limit`.
    pub async fn unless_late<T>(
        limit: Duration,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        tokio::time::timeout(limit, work).await.unwrap_or(Err(Self::Silent(limit)))
    }
}
