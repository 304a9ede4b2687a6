//! What can stop a study.

use std::path::{Path, PathBuf};

/// Why results could not be kept, read or reported.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file or directory could not be used.
    #[error("cannot {action} {}: {cause}", path.display())]
    Io {
        /// What was tried.
        action: &'static str,
        /// On what.
        path: PathBuf,
        /// What the system said.
        cause: std::io::Error,
    },
    /// A cell's file is not one that a study wrote.
    #[error("{} is damaged ({cause}); delete it, and its cell is measured again", path.display())]
    Damaged {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: serde_json::Error,
    },
    /// Results do not belong together. The text says how they differ.
    #[error("{0}")]
    Mismatch(String),
    /// A chart or a table could not be made.
    #[error("cannot make the report: {0}")]
    Report(String),
}

/// A result whose error is [`Error`] unless stated.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(crate) fn io(action: &'static str, path: &Path) -> impl FnOnce(std::io::Error) -> Self {
        move |cause| Self::Io { action, path: path.into(), cause }
    }

    pub(crate) fn report(cause: impl std::fmt::Display) -> Self {
        Self::Report(cause.to_string())
    }
}
