//! A crash-safe allocator and commit protocols for non-volatile memory.

#![forbid(unsafe_code)]

mod checksum;
mod protocol;

pub use checksum::checksum;
pub use protocol::Protocol;
