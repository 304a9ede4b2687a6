//! The engine answers as a `BTreeMap` would, across reopens.

use nvstore_crash::conformance::{Place, check};
use nvstore_emulator::Medium;
use nvstore_engine_core::Config;

#[test]
fn it_conforms() {
    let place = Place::Simulated(Medium::Tmpfs);
    assert_eq!(check(&seventh_engine::APPEND_LOG, &Config::default(), place, 40, 1), Ok(()));
}
