//! Every engine answers as a `BTreeMap` would, on every medium and under every protocol.

use nvstore::{EngineKind, Medium};
use nvstore_crash::conformance::{Place, check};
use nvstore_engine_core::{Config, Protocol};

fn conforms(kind: EngineKind) {
    let spec = &nvstore::ENGINES[kind as usize];
    let run = |config: &Config, place, cases, seed| {
        check(spec, config, place, cases, seed).unwrap_or_else(|failure| panic!("{failure}"));
    };
    let protocols =
        if spec.capabilities.protocols { &Protocol::ALL[..] } else { &[Protocol::Eager] };
    for (seed, &protocol) in (0..).zip(protocols) {
        let tiny = Config { protocol, ..Config::tiny() };
        run(&tiny, Place::Simulated(Medium::Tmpfs), 40, seed);
        run(&Config { hash_path: false, ..tiny }, Place::Simulated(Medium::Disk), 20, 10 + seed);
    }
    let (memory, disk) = (std::path::Path::new("/dev/shm"), env!("CARGO_TARGET_TMPDIR").as_ref());
    if memory.is_dir() {
        run(&Config::default(), Place::Under(memory), 12, 20);
    }
    run(&Config::default(), Place::Under(disk), 3, 30);
}

macro_rules! each_engine {
    ($($name:ident: $kind:ident),*) => {$(
        #[test]
        fn $name() {
            conforms(EngineKind::$kind);
        }
    )*};
}

each_engine!(inp: Inp, cow: Cow, log: Log, nvm_inp: NvmInp, nvm_cow: NvmCow, nvm_log: NvmLog);
