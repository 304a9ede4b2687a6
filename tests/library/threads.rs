//! Several threads on one store, and one thread getting in its own way.

use crate::{each_db, in_memory, on_disk, records};
use nvstore::{Db, EngineKind, Error, Iter, Options, Result, Snapshot};
use nvstore_emulator::sim::{Image, Sim, Step};
use nvstore_emulator::{Access, Medium};
use nvstore_engine_core::Config;
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

fn number(value: Option<Vec<u8>>) -> u64 {
    value.map_or(0, |value| u64::from_le_bytes(value.try_into().unwrap()))
}

const _: () = {
    const fn is_shared<T: Clone + Send + Sync>() {}
    const fn is_sent<T: Send>() {}
    is_shared::<Db>();
    is_shared::<Snapshot>();
    is_sent::<Iter>();
};

#[test]
fn using_the_store_inside_its_own_closure_is_an_error() {
    each_db(|db| {
        let is_refused = || {
            let calls = [
                db.put("", ""),
                db.get("").map(drop),
                db.iter().next().unwrap().map(drop),
                db.check(),
                db.compact(),
                db.stats().map(drop),
                db.write(|_| Ok(())),
                db.read(|_| Ok(())),
                db.snapshot().map(drop),
                db.table("t").map(drop),
            ];
            Ok::<_, Error>(calls.iter().all(|call| matches!(call, Err(Error::Reentered))))
        };
        db.put("key", "value")?;
        assert!(db.write(|_| is_refused())? && db.read(|_| is_refused())?);
        assert_eq!(db.scan("", 1, |_, _| assert!(is_refused().unwrap()))?, 1);
        let directory = in_memory();
        let other = Db::open(&directory)?;
        db.write(|_| other.put("another store", "is fine"))
    });
}

#[test]
fn writing_while_an_iterator_lives_works() {
    each_db(|db| {
        (0..200u8).try_for_each(|key| db.put([1, key], ""))?;
        let mut seen = Vec::new();
        for record in db.prefix([1]) {
            let (key, _) = record?;
            db.delete(&key)?;
            db.put([0, key[1]], "")?;
            seen.push(key[1]);
        }
        assert_eq!(seen, Vec::from_iter(0..200));
        Ok(())
    });
}

#[test]
fn readers_are_inside_at_the_same_time() {
    each_db(|db| {
        let both_inside = Barrier::new(2);
        let read = || db.read(|tx| tx.get("key").map(|_| _ = both_inside.wait()));
        thread::scope(|scope| {
            [scope.spawn(read), scope.spawn(read)]
                .into_iter()
                .try_for_each(|reader| reader.join().unwrap())
        })
    });
}

/// On a disk, where commits wait for each other's syncs.
#[test]
fn concurrent_increments_are_serializable_whatever_their_neighbours_do() {
    for (engine, partitions) in
        EngineKind::ALL.into_iter().flat_map(|engine| [(engine, 1), (engine, 3)])
    {
        let directory = on_disk();
        let db = Options::new().engine(engine).partitions(partitions).open(&directory).unwrap();
        let work = |worker: u64| -> Result<()> {
            for _ in 0..12 {
                match worker % 4 {
                    0 => db.write(|tx| {
                        let next = (number(tx.get("left")?) + 1).to_le_bytes();
                        tx.put("left", next).and_then(|()| tx.put("right", next))
                    })?,
                    1 => loop {
                        let old = db.get("swapped")?;
                        let new = (number(old.clone()) + 1).to_le_bytes();
                        if db.compare_and_swap("swapped", old.as_deref(), Some(&new))?.is_ok() {
                            break;
                        }
                    },
                    2 => {
                        assert!(db.read(|tx| Ok::<_, Error>(tx.get("left")? == tx.get("right")?))?)
                    }
                    _ => {
                        let panics = || {
                            db.write::<(), Error>(|tx| {
                                std::panic::resume_unwind(Box::new(tx.delete("left").is_ok()))
                            })
                        };
                        std::panic::catch_unwind(std::panic::AssertUnwindSafe(panics)).unwrap_err();
                    }
                }
            }
            Ok(())
        };
        thread::scope(|scope| {
            (0..8).for_each(|worker| drop(scope.spawn(move || work(worker).unwrap())))
        });
        drop(db);
        let db = Db::open(&directory).unwrap();
        assert_eq!(["left", "right", "swapped"].map(|key| number(db.get(key).unwrap())), [24; 3]);
    }
}

#[test]
fn concurrent_transactions_share_their_syncs_and_fail_alone() {
    const ROUNDS: u8 = 8;
    for (engine, partitions) in
        EngineKind::ALL.into_iter().flat_map(|engine| [(engine, 1), (engine, 4)])
    {
        let sim = Sim::new(Medium::Disk, Image::new());
        let options = Options::new().engine(engine).partitions(partitions);
        let open = || options.clone().open_on(sim.storage(Access::ReadWrite), Config::default());
        let db = open().unwrap();
        let write = |writer: u8, round: u8| {
            db.write(|tx| {
                (0..8).try_for_each(|key| tx.put([writer, round, key], [writer]))?;
                // The others get in line meanwhile.
                thread::sleep(Duration::from_millis(1));
                if writer == 0 { Err(Error::Full) } else { Ok(()) }
            })
        };
        let syncs = || {
            let steps = sim.take_trace();
            steps
                .iter()
                .filter(|step| matches!(step, Step::Sync { .. } | Step::SyncRange { .. }))
                .count()
        };
        sim.start_trace();
        (0..ROUNDS).for_each(|round| write(8, round).unwrap());
        let alone = syncs();
        thread::scope(|scope| {
            for writer in 0..8 {
                let is_right = move |round| write(writer, round).is_ok() == (writer != 0);
                scope.spawn(move || assert!((0..ROUNDS).all(is_right)));
            }
        });
        let together = syncs();
        assert!(together < 7 * alone * 2 / 3, "{engine}, {partitions}: {together}, {alone} alone");
        drop(db);
        let db = open().unwrap();
        let writers = (1..=8).flat_map(|writer| vec![vec![writer]; 8 * usize::from(ROUNDS)]);
        assert!(records(&db).into_iter().map(|(_, value)| value).eq(writers));
        db.check().unwrap();
    }
}

/// The writers go on until the others have finished, so a test that starves never ends.
#[test]
fn transactions_in_a_loop_on_a_disk_let_others_through() {
    let directory = on_disk();
    let db = Options::new().partitions(8).open(&directory).unwrap();
    let (is_done, commits) = (AtomicBool::new(false), AtomicU64::new(0));
    let seen = || commits.load(Ordering::Relaxed);
    let waited = thread::scope(|scope| {
        for writer in 0..4 {
            let transfer = move |tx: &mut nvstore::WriteTx| {
                tx.put([writer, 0], "").and_then(|()| tx.put([writer, 1], ""))
            };
            let (db, is_done, commits) = (&db, &is_done, &commits);
            scope.spawn(move || {
                while !is_done.load(Ordering::Relaxed) {
                    db.write(transfer).unwrap();
                    commits.fetch_add(1, Ordering::Relaxed);
                }
            });
        }
        let wait = |key: u8| {
            let before = seen();
            while seen() == before {
                thread::yield_now();
            }
            db.put([key], "").and_then(|()| db.get([key])).and_then(|_| db.check()).unwrap();
            seen() - before
        };
        let mut waits = Vec::from_iter((0..9).map(wait));
        is_done.store(true, Ordering::Relaxed);
        waits.sort_unstable();
        waits[4]
    });
    assert!(waited < 500, "{waited} commits went first");
}

#[test]
fn backups_and_compactions_of_a_busy_store_are_exact() {
    each_db(|db| {
        db.write(|tx| (0..3000u32).try_for_each(|key| tx.put(key.to_be_bytes(), [0; 200])))?;
        let (is_done, mut rounds) = (AtomicBool::new(false), 0u32);
        thread::scope(|scope| {
            // Each transaction moves a record from the start of the order to its end.
            scope.spawn(|| {
                while !is_done.load(Ordering::Relaxed) {
                    let moved = |tx: &mut nvstore::WriteTx| {
                        assert!(tx.delete(rounds.to_be_bytes())?);
                        tx.put((rounds + 3000).to_be_bytes(), [1; 200])
                    };
                    db.write(moved).unwrap();
                    rounds += 1;
                }
            });
            let copy = in_memory();
            let outcome =
                db.backup(&copy).and_then(|()| db.compact()).and_then(|()| Db::open(&copy));
            is_done.store(true, Ordering::Relaxed);
            outcome.map(|copy| assert_eq!(records(&copy).len(), 3000))
        })?;
        assert!(
            records(db)
                .into_iter()
                .map(|(key, _)| key)
                .eq((rounds..rounds + 3000).map(u32::to_be_bytes))
        );
        Ok(())
    });
}
