//! The nvstore command line.
