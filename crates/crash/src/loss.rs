//! What a power cut lost, in words.

use nvstore_emulator::Site;
use std::fmt;
use std::ops::Range;

/// A change that did not survive.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Loss {
    Bytes { file: String, range: Range<usize>, site: Site },
    Length { file: String, len: usize },
    Name { from: Option<String>, to: Option<String> },
}

impl Loss {
    /// Grows to include `other`, if that is the same bytes or the next ones from the same place.
    pub fn absorb(&mut self, other: &Self) -> bool {
        match (self, other) {
            (
                Self::Bytes { file, range, site },
                Self::Bytes { file: same, range: more, site: from },
            ) if (&*file, &*site) == (same, from)
                && (range.start..=range.end).contains(&more.start) =>
            {
                range.end = range.end.max(more.end);
                true
            }
            _ => false,
        }
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bytes { file, range, site } => {
                write!(out, "bytes {range:?} of {file}, stored at {site}")
            }
            Self::Length { file, len } => write!(out, "the length {len} of {file}"),
            Self::Name { from: Some(from), to: Some(to) } => {
                write!(out, "the rename of {from} to {to}")
            }
            Self::Name { from: Some(name), .. } => write!(out, "the removal of {name}"),
            Self::Name { to, .. } => {
                write!(out, "the creation of {}", to.as_deref().unwrap_or_default())
            }
        }
    }
}
