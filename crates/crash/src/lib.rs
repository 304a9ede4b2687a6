//! A conformance suite and a crash explorer for any nvstore engine.
