//! The little that a cluster needs of a consensus service.

use crate::{Result, Task};
use std::time::Duration;

/// Names one value that a key has had.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Revision(pub i64);

/// A key's value.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    /// The value.
    pub value: Vec<u8>,
    /// For [`Coordinator::swap`].
    pub revision: Revision,
}

/// A linearizable store of small values. A call that fails may still have had its effect.
pub trait Coordinator: Send + Sync {
    /// The key's value now.
    fn get<'a>(&'a self, key: &'a str) -> Task<'a, Result<Option<Entry>>>;

    /// Sets a key if it is still at `expected`, or for `None` absent, and says whether it was.
    fn swap<'a>(
        &'a self,
        key: &'a str,
        expected: Option<Revision>,
        value: &'a [u8],
    ) -> Task<'a, Result<bool>>;

    /// Makes a key exist until `lease` has passed without another call for it.
    fn hold<'a>(&'a self, key: &'a str, lease: Duration) -> Task<'a, Result<()>>;
}
