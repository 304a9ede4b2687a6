//! Regions and files on the operating system's filesystems.

mod buffer;
mod detect;
mod directory;
mod file;
mod growth;
mod huge;
mod mapping;
mod memory;
mod room;

pub use buffer::reserve;
pub(crate) use directory::OsDirectory;
pub use room::{Room, available_memory, room};
