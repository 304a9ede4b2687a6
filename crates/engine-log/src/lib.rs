//! The log-structured engines of nvstore.

#![forbid(unsafe_code)]

mod bloom;
mod delta;
mod lsm;
mod merge;
mod nvm;

pub use lsm::LOG;
pub use nvm::NVM_LOG;
