//! The in-place update engines of nvstore.
//!
//! Both keep one `Table`: records changed where they lie, a B+tree over them, and a hash path
//! beside it. [`NVM_INP`] puts the table in a persistent pool and needs nothing more. [`INP`]
//! puts it in volatile memory, and makes it durable with a write-ahead log and checkpoints.

#![forbid(unsafe_code)]

mod checkpoint;
mod hash_path;
mod nvm;
mod rows;
mod shortcuts;
mod table;
mod traditional;

pub use nvm::NVM_INP;
pub use traditional::INP;
