//! A conformance suite and a crash explorer for any nvstore engine.

#![forbid(unsafe_code)]

pub mod conformance;
