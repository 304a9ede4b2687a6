//! The copy-on-write engines of nvstore.
