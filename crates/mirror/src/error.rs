//! Why a node or its client failed.

/// What can go wrong in a cluster.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The store failed, or this node cannot do that now.
    #[error(transparent)]
    Store(#[from] nvstore::Error),
    /// A setting is wrong, or another node cannot be reached or has refused.
    #[error(transparent)]
    Network(#[from] nvstore_net::Error),
}

/// A result whose error is [`Error`] unless stated.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(crate) fn invalid(cause: impl std::fmt::Display) -> Self {
        nvstore_net::Error::Invalid(cause.to_string()).into()
    }

    pub(crate) fn refused(cause: impl std::fmt::Display) -> Self {
        nvstore_net::Error::Refused(cause.to_string()).into()
    }
}
