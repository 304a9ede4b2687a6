//! The in-place update engines of nvstore.
