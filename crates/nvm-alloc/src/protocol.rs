//! The ways in which a write set can be made atomic.

use nvstore_emulator::Error;
use std::fmt;
use std::str::FromStr;

/// A commit protocol. A pool can be reopened with any of them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum Protocol {
    /// Old bytes, fence, new bytes, fence, truncate, fence.
    Undo,
    /// One self-validating record, fence, apply.
    #[default]
    Eager,
}

impl Protocol {
    /// Every protocol.
    pub const ALL: [Self; 2] = [Self::Undo, Self::Eager];

    /// The name that `parse` accepts.
    pub fn name(self) -> &'static str {
        match self {
            Self::Undo => "undo",
            Self::Eager => "eager",
        }
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.name())
    }
}

impl FromStr for Protocol {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let named = |protocol: &Self| protocol.name().eq_ignore_ascii_case(name.trim());
        Self::ALL.into_iter().find(named).ok_or_else(|| {
            let choices = Self::ALL.map(Self::name).join(", ");
            Error::Invalid(format!("unknown commit protocol {name:?}; choose from {choices}"))
        })
    }
}
