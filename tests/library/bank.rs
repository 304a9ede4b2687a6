//! Eight threads move money between accounts, and are killed. `NVSTORE_KILLS` sets how often.

use crate::child::{self, READY, Running};
use crate::{in_memory, noise, on_disk, setting};
use nvstore::{Db, EngineKind, Error, Options, Result};
use std::sync::Once;
use std::time::Duration;

const ACCOUNTS: u8 = 64;
const OPENING_BALANCE: i64 = 1000;

fn balance(value: &[u8]) -> i64 {
    i64::from_le_bytes(*value.first_chunk().unwrap())
}

/// Values vary in length, so that blocks are freed and reused.
fn statement(balance: i64) -> Vec<u8> {
    [&balance.to_le_bytes(), &noise(0, balance.unsigned_abs() as usize % 300)[..]].concat()
}

fn transfer_for_ever(db: &Db, seed: u64) -> Result<()> {
    static UNDER_WAY: Once = Once::new();
    for round in 0.. {
        let [from, to, amount] = noise(seed << 24 | round, 3)[..] else { unreachable!() };
        db.write(|tx| {
            for (account, change) in [(from, -i64::from(amount)), (to, amount.into())] {
                let old = balance(&tx.get([account % ACCOUNTS])?.unwrap());
                tx.put([account % ACCOUNTS], statement(old + change))?;
            }
            Ok::<_, Error>(())
        })?;
        // The parent kills a little after this, so that even a slow disk has commits in flight.
        UNDER_WAY.call_once(|| println!("{READY}"));
    }
    Ok(())
}

#[test]
fn the_total_survives_every_kill() {
    if let Some((path, seed)) = child::orders() {
        let (db, seed) = (Db::open(path).unwrap(), seed.parse::<u64>().unwrap());
        for teller in 0..8 {
            let db = db.clone();
            std::thread::spawn(move || {
                eprintln!("{:?}", transfer_for_ever(&db, 8 * seed + teller));
                std::process::exit(1)
            });
        }
        child::await_death();
    }
    for (engine, partitions) in
        EngineKind::ALL.into_iter().flat_map(|engine| [(engine, 1), (engine, 8)])
    {
        for directory in [in_memory(), on_disk()] {
            let db = Options::new().engine(engine).partitions(partitions).open(&directory).unwrap();
            db.write(|tx| {
                (0..ACCOUNTS).try_for_each(|account| tx.put([account], statement(OPENING_BALANCE)))
            })
            .unwrap();
            let (medium, kills) = (db.stats().unwrap().medium, setting("NVSTORE_KILLS", 4));
            drop(db);
            let (mut before, mut changes) = (Vec::new(), 0);
            for kill in 0..kills {
                let tellers = Running::start(directory.path(), &kill.to_string());
                std::thread::sleep(Duration::from_micros(2000 + kill * 7919 % 15_000));
                tellers.kill();
                // Read-only looks leave the recovery to the next child.
                let db = Options::new().read_only(kill % 2 == 0).open(&directory).unwrap();
                let balances: Vec<i64> =
                    db.iter().map(|record| balance(&record.unwrap().1)).collect();
                assert_eq!(balances.iter().sum::<i64>(), i64::from(ACCOUNTS) * OPENING_BALANCE);
                db.check().unwrap();
                changes += u64::from(std::mem::replace(&mut before, balances) != before);
            }
            assert!(changes > kills / 2);
            println!(
                "{engine}, {partitions} partitions, {medium}: {kills} kills, money moved before {changes}"
            );
        }
    }
}
