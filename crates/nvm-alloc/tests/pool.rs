//! The pool's promises, on simulated storage.

use nvstore_emulator::sim::{Image, Sim, Step};
use nvstore_emulator::{Access, Error, Hierarchy, Medium, Probe, Profile, SECTOR, Storage};
use nvstore_nvm_alloc::{Geometry, Pool, PoolOptions, Protocol, Ptr, Purpose, RootId, checksum};
use proptest::prelude::*;

const OPTIONS: PoolOptions = PoolOptions {
    owner: "test",
    geometry: Geometry { chunk_size: 4096, log_size: 4096 },
    protocol: Protocol::Eager,
    max_size: u64::MAX,
};

fn storage() -> Storage {
    Sim::new(Medium::Tmpfs, Image::new()).storage(Access::ReadWrite)
}

fn store(pool: &mut Pool, len: usize, byte: u8) -> Result<Ptr, Error> {
    pool.store(Purpose::Table, [&vec![byte; len], &[], &[]])
}

#[test]
fn an_update_takes_one_fence_when_eager_and_three_under_undo() {
    for (protocol, fences) in [(Protocol::Eager, 1), (Protocol::Wal, 2), (Protocol::Undo, 3)] {
        let probe = Probe::new(&Profile::with_latency(1.0, 1.0), Hierarchy::NvmOnly).unwrap();
        let storage = storage().with_probe(probe.clone());
        let mut pool = Pool::open(&storage, &PoolOptions { protocol, ..OPTIONS }).unwrap();
        let ptr = store(&mut pool, 1000, 0).unwrap();
        pool.sync().unwrap();
        let before = probe.counts();
        for round in 1..=200 {
            pool.edit(ptr).unwrap()[300..400].fill(round);
            pool.sync().unwrap();
        }
        assert_eq!((probe.counts() - before).fences, 200 * fences);
    }
}

/// Patches two blocks in each of 300 commits on a disk that writes nothing unasked, and recovers
/// from a power cut in and after each sync. Returns how many syncs were of the whole file.
fn cut_chains(log_size: usize, patch_len: impl Fn(usize) -> usize) -> usize {
    let options = PoolOptions { geometry: Geometry { chunk_size: 4096, log_size }, ..OPTIONS };
    let sim = Sim::new(Medium::Disk, Image::new());
    let mut pool = Pool::open(&sim.storage(Access::ReadWrite), &options).unwrap();
    let blocks = Vec::from_iter((0..10).map(|_| store(&mut pool, 3000, 0).unwrap()));
    pool.sync().unwrap();
    let contents =
        |pool: &Pool| Vec::from_iter(blocks.iter().map(|&ptr| pool.read(ptr).unwrap().to_vec()));
    let recover = |file: &[u8]| {
        let cut = Sim::new(Medium::Disk, Image::from([("pool".into(), file.into())]));
        contents(&Pool::open(&cut.storage(Access::ReadWrite), &options).unwrap())
    };

    let (mut durable, mut full_syncs) = (sim.image()["pool"].clone(), 0);
    let mut visible = durable.clone();
    sim.start_trace();
    for round in 1..=300 {
        let (before, mut written) = (contents(&pool), 0..0);
        for &ptr in blocks.iter().skip(round % 5).step_by(5) {
            pool.patch(ptr, round, &vec![round as u8; patch_len(round)]).unwrap();
        }
        pool.sync().unwrap();
        for step in sim.take_trace() {
            if let Step::Write { offset, bytes, .. } = &step {
                written = *offset..offset + bytes.len();
                visible[written.clone()].copy_from_slice(bytes);
                continue;
            }
            let (mut torn, rest) =
                (durable.clone(), written.end.min(written.start + SECTOR)..written.end);
            torn[rest.clone()].copy_from_slice(&visible[rest]);
            assert!([&before, &contents(&pool)].contains(&&recover(&torn)));
            match step {
                Step::SyncRange { .. } => {
                    durable[written.clone()].copy_from_slice(&visible[written.clone()])
                }
                _ => (durable, full_syncs) = (visible.clone(), full_syncs + 1),
            }
        }
        assert!(recover(&durable) == contents(&pool));
    }
    full_syncs
}

#[test]
fn commits_on_a_disk_sync_only_their_record_and_are_replayed_from_it() {
    assert!((4..=6).contains(&cut_chains(64 << 10, |_| 1)));
}

#[test]
fn a_torn_record_never_overwrites_the_chain_before_its_predecessor() {
    cut_chains(8192, |round| [1, 200, 700, 950][checksum(&round.to_le_bytes(), 0) as usize % 4]);
}

#[test]
fn space_freed_in_one_size_serves_another() {
    let mut pool = Pool::open(&storage(), &OPTIONS).unwrap();
    let mut totals = Vec::new();
    for len in [100, 20, 900, 6000, 400] {
        let blocks: Vec<_> =
            (0..200_000 / (len + 12)).map(|_| store(&mut pool, len, 1).unwrap()).collect();
        pool.sync().unwrap();
        totals.push(pool.usage().total);
        blocks.into_iter().for_each(|ptr| pool.free(ptr));
        pool.sync().unwrap();
        pool.check(Vec::new()).unwrap();
    }
    assert!(totals[4] < 2 * 200_000, "{totals:?}");
}

#[test]
fn a_freed_record_stops_verifying() {
    let mut pool = Pool::open(&storage(), &OPTIONS).unwrap();
    let [freed, _kept] = [1, 2].map(|byte| store(&mut pool, 50, byte).unwrap());
    pool.sync().unwrap();
    pool.free(freed);
    pool.sync().unwrap();
    assert!(matches!(pool.read(freed), Err(Error::Corrupt(_))));
}

#[test]
fn records_that_were_written_early_stop_verifying_when_rolled_back() {
    for medium in [Medium::Tmpfs, Medium::Disk] {
        let storage = Sim::new(medium, Image::new()).storage(Access::ReadWrite);
        let mut pool = Pool::open(&storage, &OPTIONS).unwrap();
        let write_many = |pool: &mut Pool, byte| {
            let mut records = Vec::from_iter((0..200).map(|_| store(pool, 100, byte).unwrap()));
            pool.write_early();
            records.splice(..0, (0..200).map(|_| store(pool, 100, byte).unwrap()));
            assert!(records[..200].iter().all(|&ptr| !pool.is_new(ptr)));
            assert!(records.iter().all(|&ptr| pool.read(ptr).unwrap() == [byte; 100]));
            records
        };
        let kept = write_many(&mut pool, 1);
        pool.commit();
        let undone = write_many(&mut pool, 2);
        pool.rollback();
        pool.close().unwrap();

        let pool = Pool::open(&storage, &OPTIONS).unwrap();
        assert!(undone.iter().all(|&ptr| matches!(pool.read(ptr), Err(Error::Corrupt(_)))));
        assert!(kept.iter().all(|&ptr| pool.read(ptr).unwrap() == [1; 100]));
        pool.check(kept).unwrap();
    }
}

#[test]
fn early_records_between_live_ones_share_their_writes_on_a_disk() {
    let sim = Sim::new(Medium::Disk, Image::new());
    let mut pool = Pool::open(&sim.storage(Access::ReadWrite), &OPTIONS).unwrap();
    let old = Vec::from_iter((0..2000).map(|_| store(&mut pool, 40, 1).unwrap()));
    old.iter().step_by(2).for_each(|&ptr| pool.free(ptr));
    pool.sync().unwrap();

    let padding = store(&mut pool, 20_000, 3).unwrap();
    pool.write_early();
    sim.start_trace();
    let new = Vec::from_iter((0..1000).map(|_| store(&mut pool, 40, 2).unwrap()));
    let writes = sim.take_trace().iter().filter(|step| matches!(step, Step::Write { .. })).count();
    assert!((1..200).contains(&writes), "{writes}");
    let kept = Vec::from_iter(old.into_iter().skip(1).step_by(2));
    for _before_and_after_the_sync in 0..2 {
        assert!(kept.iter().all(|&ptr| pool.read(ptr).unwrap() == [1; 40]));
        assert!(new.iter().all(|&ptr| pool.read(ptr).unwrap() == [2; 40]));
        pool.sync().unwrap();
    }
    pool.check([kept, new, vec![padding]].concat()).unwrap();
}

/// The commit before frees the space, so replaying it would void the records.
#[test]
fn records_that_were_written_early_survive_a_cut_after_any_write_of_their_commit() {
    let geometry = Geometry { chunk_size: 4096, log_size: 16 << 10 };
    let options = PoolOptions { geometry, ..OPTIONS };
    for medium in [Medium::Tmpfs, Medium::Disk] {
        let sim = Sim::new(medium, Image::new());
        let mut pool = Pool::open(&sim.storage(Access::ReadWrite), &options).unwrap();
        let fill = |pool: &mut Pool, count, byte| {
            Vec::from_iter((0..count).map(|_| store(pool, 900, byte).unwrap()))
        };
        let old = fill(&mut pool, 20, 1);
        pool.sync().unwrap();
        old.iter().step_by(2).for_each(|&ptr| pool.free(ptr));
        pool.sync().unwrap();

        let mut visible = sim.image()["pool"].clone();
        sim.start_trace();
        (0..64).for_each(|_| _ = store(&mut pool, 1100, 3).unwrap());
        pool.write_early();
        let new = fill(&mut pool, 30, 2);
        assert!(new.contains(&old[0]) && !pool.is_new(old[0]));
        pool.set_root(RootId(0), 1);
        pool.sync().unwrap();
        visible.resize(pool.usage().total as usize, 0);

        let is_committed = |file: &[u8]| {
            let cut = Sim::new(medium, Image::from([("pool".into(), file.into())]));
            let pool = Pool::open(&cut.storage(Access::ReadWrite), &options).unwrap();
            let is_whole = |&ptr: &Ptr| pool.read(ptr).is_ok_and(|record| record == [2; 900]);
            assert!(pool.root(RootId(0)) == 0 || new.iter().all(is_whole));
            pool.root(RootId(0)) == 1
        };
        let mut durable = visible.clone();
        for step in sim.take_trace() {
            match step {
                Step::Write { offset, bytes, .. } => {
                    for file in [&mut durable.clone(), &mut visible] {
                        file[offset..][..bytes.len()].copy_from_slice(&bytes);
                        is_committed(file);
                    }
                }
                Step::Fence { .. } | Step::Sync { .. } => durable.clone_from(&visible),
                _ => {}
            }
        }
        assert!(is_committed(&visible));
    }
}

#[test]
fn the_check_finds_leaks_and_double_owners() {
    let mut pool = Pool::open(&storage(), &OPTIONS).unwrap();
    let [small, large] = [50, 5000].map(|len| store(&mut pool, len, 1).unwrap());
    pool.sync().unwrap();
    pool.check(vec![small, large]).unwrap();
    let finding = |owned| pool.check(owned).unwrap_err().to_string();
    assert!(finding(vec![small]).contains("leaked"));
    assert!(finding(vec![small, small, large]).contains("owned twice"));
}

#[test]
fn a_full_pool_carries_on_and_keeps_a_reserve() {
    let mut pool = Pool::open(&storage(), &PoolOptions { max_size: 64 << 10, ..OPTIONS }).unwrap();
    let mut owned = Vec::new();
    let refusal = loop {
        match store(&mut pool, 500, 1) {
            Ok(ptr) => owned.push(ptr),
            Err(error) => break error,
        }
        pool.sync().unwrap();
    };
    assert!(matches!(refusal, Error::Full) && pool.usage().total <= 64 << 10);
    pool.rollback();
    owned.push(Pool::with_reserve(&mut pool, |pool| store(pool, 500, 2)).unwrap());
    pool.sync().unwrap();
    pool.check(owned).unwrap();
}

#[test]
fn only_its_owner_opens_a_pool() {
    let storage = storage();
    Pool::open(&storage, &OPTIONS).unwrap();
    let refusal = Pool::open(&storage, &PoolOptions { owner: "other", ..OPTIONS }).err().unwrap();
    assert_eq!(refusal.to_string(), "the pool belongs to test, not to other");
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200,
        rng_seed: proptest::test_runner::RngSeed::Fixed(2),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn blocks_keep_their_bytes_through_rollbacks_and_reopens(
        protocol in prop::sample::select(&Protocol::ALL[..]),
        medium in prop::sample::select(&[Medium::Tmpfs, Medium::Disk][..]),
        steps in prop::collection::vec((0..12u8, any::<u16>()), 1..300),
    ) {
        let storage = Sim::new(medium, Image::new()).storage(Access::ReadWrite);
        let options = PoolOptions { protocol, ..OPTIONS };
        let mut pool = Pool::open(&storage, &options)?;
        let [mut live, mut committed, mut synced] = [(); 3].map(|()| Vec::<(Ptr, usize, u8)>::new());
        for (kind, number) in steps {
            let (index, byte) = (usize::from(number) % live.len().max(1), number as u8);
            match kind {
                0..4 => {
                    let len = usize::from(number) % [40, 300, 1100, 9000][usize::from(kind)];
                    live.push((store(&mut pool, len, byte)?, len, byte));
                    pool.write_early();
                }
                4 | 5 if !live.is_empty() => pool.free(live.swap_remove(index).0),
                6 if !live.is_empty() => {
                    pool.edit(live[index].0)?.fill(byte);
                    live[index].2 = byte;
                }
                7 => {
                    pool.rollback();
                    live = committed.clone();
                }
                8 => {
                    pool = Pool::open(&storage, &options)?;
                    (live, committed) = (synced.clone(), synced.clone());
                }
                9 => {
                    pool.commit();
                    committed = live.clone();
                }
                _ => {
                    pool.sync()?;
                    (committed, synced) = (live.clone(), live.clone());
                    pool.check(live.iter().map(|block| block.0).collect())?;
                }
            }
            if kind < 7 {
                pool.set_root(RootId(0), live.len() as u64);
            }
            prop_assert_eq!(pool.root(RootId(0)), live.len() as u64);
            for &(ptr, len, byte) in &live {
                prop_assert!(pool.read(ptr)? == vec![byte; len]);
            }
        }
    }
}

/// The first byte of a tree node one level up is also the role of a slab.
#[test]
fn shrinking_takes_no_block_for_a_header() {
    for tail in (1100..1700).step_by(64) {
        let mut pool = Pool::open(&storage(), &OPTIONS).unwrap();
        let mut fill =
            |count, len| Vec::from_iter((0..count).map(|_| store(&mut pool, len, 1).unwrap()));
        let (freed, mut kept) = (fill(100, 3000), fill(2 * 63, 52));
        kept.extend(fill(1, 3000 + tail / 4));
        for round in [vec![], freed] {
            round.into_iter().for_each(|ptr| pool.free(ptr));
            pool.sync().unwrap();
        }
        Pool::shrink(&mut pool, |pool, blocks| {
            for ptr in kept
                .iter_mut()
                .filter(|ptr| blocks.iter().any(|block| block.offset() == ptr.offset()))
            {
                pool.free(*ptr);
                *ptr = pool.duplicate(*ptr)?.0;
            }
            Ok(())
        })
        .unwrap();
        assert!(pool.usage().total < 150_000, "{:?}", pool.usage());
        pool.check(kept).unwrap();
    }
}
