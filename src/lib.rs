//! An embedded key-value store.
