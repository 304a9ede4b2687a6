//! A simulator of the hardware in "Improving the Performance and Endurance of Persistent Memory
//! with Loose-Ordering Consistency" (Lu, Shu, Sun and Mutlu).
//!
//! A [`Machine`] is one in-order core, three caches and banked memory, under one [`Protocol`].
//! Every block that it logs, evicts or recovers holds the program's bytes, and its time is the sum
//! of those moves. A [`Workload`] runs real code on a region to make a [`Trace`] for it, and a
//! [`Journal`] gives any [`Image`] that a power cut could leave.
//!
//! ```
//! use nvstore_loc::{Hardware, Image, Machine, Protocol};
//!
//! let mut machine = Machine::boot(Image::new(Hardware::paper(Protocol::LocWal), &[0; 4096])?);
//! for (word, is_flushed) in [(b"kept", true), (b"lost", false)] {
//!     machine.begin()?;
//!     machine.store(100, word)?;
//!     machine.commit()?;
//!     if is_flushed {
//!         machine.flush()?;
//!     }
//! }
//! assert_eq!(machine.durable(), 1);
//! assert_eq!(&machine.cut_power().recover().data()[100..104], b"kept");
//! # Ok::<(), nvstore_loc::Error>(())
//! ```

#![forbid(unsafe_code)]

mod caches;
mod counters;
mod error;
mod format;
mod hardware;
mod image;
mod journal;
mod log;
mod machine;
mod nvm;
mod recovery;
mod retirement;
mod software;
mod trace;
mod versions;
mod window;
mod workloads;

pub use counters::Counters;
pub use error::{Error, Result};
pub use hardware::{Hardware, MAX_DEGREE, MAX_TRANSACTION_BLOCKS, Protocol};
pub use image::Image;
pub use journal::{Journal, Rule};
pub use machine::Machine;
pub use trace::{Recorder, Run, Trace};
pub use workloads::{Size, Workload};
