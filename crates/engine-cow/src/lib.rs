//! The copy-on-write engines of nvstore.

#![forbid(unsafe_code)]

mod paged;

pub use paged::COW;
