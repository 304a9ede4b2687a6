//! On a full disk, `inp` replaces its checkpoint piece by piece.

use nvstore_crash::power_cuts;
use nvstore_emulator::sim::{Fault, Image, Sim, Step};
use nvstore_emulator::{Access, Medium};
use nvstore_engine_core::journal::Op;
use nvstore_engine_core::{Config, Direction, Engine, Error, KeyRange, Result, checksum};
use nvstore_engine_inp::INP;
use std::ops::ControlFlow;

const RECORDS: u64 = 600;

fn open(sim: &Sim) -> Result<Box<dyn Engine>> {
    (INP.open)(&sim.storage(Access::ReadWrite), &Config::tiny())
}

fn digest(engine: &dyn Engine) -> Result<u64> {
    let mut digest = 0;
    engine.scan(KeyRange::ALL, Direction::Forward, &mut |key, value| {
        digest = checksum(key, checksum(value, digest));
        ControlFlow::Continue(())
    })?;
    Ok(digest)
}

fn noise(seed: u64) -> Vec<u8> {
    (0..10u8).flat_map(|word| checksum(&[word], seed).to_le_bytes()).collect()
}

/// Commits all of `ops` and syncs, or none.
fn transact<'a>(engine: &mut dyn Engine, ops: impl IntoIterator<Item = Op<'a>>) -> Result<()> {
    let written = ops.into_iter().try_for_each(|op| op.apply(engine).map(drop));
    match written.and_then(|()| engine.commit()) {
        Ok(()) => engine.sync(),
        Err(error) => engine.rollback().and(Err(error)),
    }
}

#[test]
fn a_power_cut_between_old_and_new_pieces_loses_nothing() -> Result<()> {
    let sim = Sim::new(Medium::Disk, Image::new());
    sim.start_trace();
    let engine = &mut *open(&sim)?;
    let records = Vec::from_iter((0..RECORDS).map(|key| (key.to_be_bytes(), noise(key))));
    transact(engine, records.iter().map(|(key, value)| Op::Put { key, value }))?;
    engine.checkpoint()?;
    engine.trim()?;

    // After how many steps each state was acknowledged.
    let mut steps = sim.take_trace();
    let mut history = vec![(steps.len(), digest(engine)?)];
    sim.inject(Some(Fault::NoSpace(sim.io_count())));
    for turn in 0..60 {
        let key = |nth: u64| &records[((turn * 7 + nth * 131) % RECORDS) as usize].0[..];
        let patch = Op::Patch { key: key(5), offset: turn as usize, bytes: b"patched" };
        let outcome = transact(engine, [patch, Op::Put { key: key(6), value: &noise(!turn) }]);
        assert!(matches!(outcome, Ok(()) | Err(Error::Full)), "{outcome:?}");
        steps.extend(sim.take_trace());
        history.push((steps.len(), digest(engine)?));

        transact(engine, (0..2).map(|nth| Op::Delete { key: key(nth) }))?;
        steps.extend(sim.take_trace());
        history.push((steps.len(), digest(engine)?));
    }

    let removes_piece =
        |step: &Step| matches!(step, Step::Remove { name } if name.ends_with("dat"));
    let is_mid_checkpoint = |pair: &&[Step]| {
        removes_piece(&pair[0])
            && matches!(&pair[1], Step::Create { name, .. } if name.ends_with("dat"))
    };
    assert!(steps.windows(2).filter(is_mid_checkpoint).count() >= 10);

    for (made, image) in power_cuts(&steps, 1).filter(|(made, _)| *made >= history[0].0) {
        let cut = Sim::new(Medium::Disk, image);
        let mut recovered = open(&cut)?;
        let acknowledged = history.partition_point(|(steps, _)| *steps <= made) - 1;
        let found = digest(&*recovered)?;
        let mut allowed = history[acknowledged..].iter().take(2);
        assert!(allowed.any(|(_, digest)| *digest == found), "a cut after {made} steps");
        recovered.check()?;
        if made % 16 == 0 {
            // An interrupted checkpoint has begun a segment, and the next one needs no other.
            let had_two = cut.image().keys().filter(|name| name.ends_with("wal")).count() > 1;
            cut.start_trace();
            recovered.checkpoint()?;
            let first =
                cut.take_trace().into_iter().find(|step| matches!(step, Step::Create { .. }));
            assert!(
                !had_two
                    || !matches!(first, Some(Step::Create { name, .. }) if name.ends_with("wal"))
            );
        }
    }
    Ok(())
}
