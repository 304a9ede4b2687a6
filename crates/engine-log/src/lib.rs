//! The log-structured engines of nvstore.
