//! Why a command stopped, and the exit code that says so.

use std::fmt::Display;
use std::process::ExitCode;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The arguments cannot be right.
    #[error("{0}")]
    Usage(String),
    /// A check failed, or the work could not be done.
    #[error("{0}")]
    Failed(String),
    #[error("interrupted")]
    Interrupted,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub fn usage(cause: impl Display) -> Self {
        Self::Usage(cause.to_string())
    }

    pub fn failed(cause: impl Display) -> Self {
        Self::Failed(cause.to_string())
    }

    pub fn cannot(action: impl Display, cause: impl Display) -> Self {
        Self::Failed(format!("cannot {action}: {cause}"))
    }

    /// Says what was being done when the work failed.
    pub fn during(self, task: impl Display) -> Self {
        match self {
            Self::Failed(cause) => Self::Failed(format!("{task}: {cause}")),
            other => other,
        }
    }

    pub fn exit_code(&self) -> ExitCode {
        ExitCode::from(match self {
            Self::Failed(_) => 1,
            Self::Usage(_) => 2,
            Self::Interrupted => 130,
        })
    }
}

impl From<nvstore::Error> for Error {
    fn from(cause: nvstore::Error) -> Self {
        Self::failed(cause)
    }
}

/// Keeps clap's cause, choices and tips on one line, and drops its usage summary.
impl From<clap::Error> for Error {
    fn from(misuse: clap::Error) -> Self {
        let text = misuse.render().to_string();
        let is_cause = |line: &&str| !line.starts_with("Usage:") && !line.starts_with("For more");
        let lines = text.trim_start_matches("error: ").lines().take_while(is_cause).map(str::trim);
        let cause = lines.filter(|line| !line.is_empty()).collect::<Vec<_>>().join(" ");
        Self::Usage(format!("{} (see --help)", cause.replace(" tip:", ";")))
    }
}
