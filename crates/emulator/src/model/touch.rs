//! The reads and writes that a probe has seen, for replay on other models.

use super::device::Action;

/// One read or write of the device, to the byte.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Touch {
    /// The same for all touches of one open region or file, and different for any other.
    pub space: u64,
    /// Where it starts.
    pub offset: u64,
    /// How many bytes it covers.
    pub len: usize,
    /// Whether it stores, through the cache or around it.
    pub is_write: bool,
}

impl Touch {
    /// `None` for what moves no bytes of the program's.
    pub(super) fn of(action: Action, space: u64, offset: u64, len: usize) -> Option<Self> {
        let is_write = action != Action::Read;
        (action != Action::Flush && len > 0).then_some(Self { space, offset, len, is_write })
    }
}
