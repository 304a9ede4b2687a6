//! The copy-on-write engines of nvstore.

#![forbid(unsafe_code)]

mod nvm;
mod paged;

pub use nvm::NVM_COW;
pub use paged::COW;
