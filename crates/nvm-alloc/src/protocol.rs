//! The ways in which a write set can be made atomic.

use nvstore_emulator::Error;
use std::fmt;
use std::str::FromStr;

/// A commit protocol. A pool can be reopened with any of them.
///
/// ```
/// # use nvstore_nvm_alloc::Protocol;
/// let protocol: Protocol = "speculative:16".parse()?;
/// assert_eq!(protocol.degree().map(|degree| degree.get()), Some(16));
/// # Ok::<(), nvstore_emulator::Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum Protocol {
    /// Old bytes, fence, new bytes, fence, truncate, fence.
    Undo,
    /// New bytes, fence, commit record, fence, apply.
    Wal,
    /// One self-validating record, fence, apply.
    #[default]
    Eager,
    /// As `Eager`, with one record and one fence for a window of this many transactions. This is
    /// group commit: the pool joins whatever was committed since its last sync, and its caller
    /// syncs once a window.
    Speculative(Degree),
}

/// How many transactions may wait for one fence.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Degree(u16);

impl Degree {
    const MAX: u16 = 1024;

    /// The number, from 1 to 1,024.
    pub fn get(self) -> u16 {
        self.0
    }
}

impl FromStr for Degree {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let degree = text.trim().parse().ok().filter(|degree| (1..=Self::MAX).contains(degree));
        degree.map(Self).ok_or_else(|| {
            Error::Invalid(format!("the speculation degree is {text:?}; use 1 to {}", Self::MAX))
        })
    }
}

impl Protocol {
    /// Every protocol, with one degree standing for all.
    pub const ALL: [Self; 4] = [Self::Undo, Self::Wal, Self::Speculative(Degree(4)), Self::Eager];

    /// Its name without a degree. `Display` gives what `parse` accepts.
    pub fn name(self) -> &'static str {
        match self {
            Self::Undo => "undo",
            Self::Wal => "wal",
            Self::Eager => "eager",
            Self::Speculative(_) => "speculative",
        }
    }

    /// The window of `speculative:N`.
    pub fn degree(self) -> Option<Degree> {
        if let Self::Speculative(degree) = self { Some(degree) } else { None }
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.degree() {
            Some(Degree(degree)) => out.pad(&format!("{}:{degree}", self.name())),
            None => out.pad(self.name()),
        }
    }
}

impl FromStr for Protocol {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (name, degree) = text.split_once(':').map_or((text, None), |(a, b)| (a, Some(b)));
        let named = |protocol: &Self| protocol.name().eq_ignore_ascii_case(name.trim());
        match (Self::ALL.into_iter().find(named), degree) {
            (Some(Self::Speculative(_)), Some(degree)) => degree.parse().map(Self::Speculative),
            (Some(protocol), None) if protocol.degree().is_none() => Ok(protocol),
            _ => Err(Error::Invalid(format!(
                "unknown commit protocol {text:?}; choose from undo, wal, eager, speculative:N"
            ))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_round_trip_and_degrees_are_bounded() {
        for protocol in Protocol::ALL {
            let typed = format!(" {protocol} ").to_uppercase();
            assert_eq!(typed.parse::<Protocol>().unwrap(), protocol);
        }
        let refusal = |text: &str| text.parse::<Protocol>().unwrap_err().to_string();
        for degree in ["0", "1025", "-1", "many", ""] {
            assert!(refusal(&format!("speculative:{degree}")).contains("use 1 to 1024"));
        }
        assert!(["speculative", "eager:2", ""].map(refusal).iter().all(|it| it.contains("wal")));
    }
}
