//! Memory at a fixed address whose page faults come to this process.
//!
//! A [`Mapping`] lends its bytes under Rust's rules. Its [`Faults`] can fill a missing page or change
//! a page's protection at any time, since neither changes a byte that anyone could have read.

#![allow(unsafe_code)]

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
pub use linux::{Faults, Mapping};

#[cfg(not(target_os = "linux"))]
mod elsewhere;
#[cfg(not(target_os = "linux"))]
pub use elsewhere::{Faults, Mapping};

/// A thread is waiting at this offset.
pub struct Fault {
    pub offset: usize,
    pub is_write: bool,
}
