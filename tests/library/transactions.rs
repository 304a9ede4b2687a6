//! Transactions, tables and iterators.

use crate::{each_db, each_shape, in_memory, noise, records};
use nvstore::{Db, Error, Iter, Result};
use std::panic::{AssertUnwindSafe, catch_unwind};

fn keys(records: impl Iterator<Item = Result<(Vec<u8>, Vec<u8>)>>) -> String {
    records.map(|record| record.unwrap().0.escape_ascii().to_string()).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_transaction_sees_its_writes_and_an_error_or_panic_undoes_them() {
    each_db(|db| {
        ["a", "b", "c"].iter().try_for_each(|key| db.put(key, "old"))?;
        let (before, other) = (records(db), db.table("other")?);
        let change = |tx: &mut nvstore::WriteTx| {
            tx.put("d", "new")?;
            tx.table(&other)?.put("elsewhere", "")?;
            assert!(tx.delete("a")? && tx.patch("b", 0, "O")?);
            assert_eq!(
                (keys(tx.iter().rev()), tx.get("b")?.unwrap()),
                ("d c b".into(), b"Old".to_vec())
            );
            Ok::<_, Error>(())
        };
        let failed: Result<(), Box<dyn std::error::Error>> =
            db.write(|tx| change(tx).map(|()| Err("mine".into()))?);
        assert_eq!(failed.unwrap_err().to_string(), "mine");
        catch_unwind(AssertUnwindSafe(|| db.write(|tx| change(tx).map(|()| panic!("on purpose")))))
            .unwrap_err();
        assert_eq!((records(db), records(&other)), (before, Vec::new()));
        db.write(change)?;
        assert_eq!((keys(db.iter()), keys(other.iter())), ("b c d".into(), "elsewhere".into()));
        Ok(())
    });
}

#[test]
fn a_refused_argument_can_be_ignored_but_a_failed_write_cannot() {
    each_shape(&[1, 2], |options, path| {
        let db = options.max_size(2 << 20).open(path)?;
        db.write(|tx| {
            tx.put("kept", "value")?;
            assert!(tx.put([0; 5000], "").is_err() && tx.patch("kept", usize::MAX, "x").is_err());
            Ok::<_, Error>(())
        })?;
        let ignoring = db.write(|tx| {
            tx.put("lost", "")?;
            let _ = tx.put("too much", noise(0, 3 << 20));
            Ok(())
        });
        assert!(matches!(ignoring, Err(Error::Full)));
        assert_eq!(keys(db.iter()), "kept");
        db.check()
    });
}

#[test]
fn a_transaction_can_be_far_larger_than_any_log_or_cache() {
    each_shape(&[1, 3], |options, path| {
        let db = options.clone().open(path)?;
        for round in 0..2 {
            db.write(|tx| {
                (0..20_000u32).try_for_each(|key| tx.put(noise(key.into(), 8), [round; 100]))
            })?;
        }
        drop(db);
        let db = options.open(path)?;
        assert_eq!(db.scan("", usize::MAX, |_, value| assert_eq!(value, [1; 100]))?, 20_000);
        assert_eq!(db.clear()?, 20_000);
        db.check()
    });
}

#[test]
fn iterators_keep_to_their_bounds_and_meet_in_the_middle() {
    each_db(|db| {
        [&b""[..], b"a", b"a\xff", b"a\xff\xff", b"b", b"\xff"]
            .iter()
            .try_for_each(|key| db.put(key, ""))?;
        db.table("neighbour")?.put("", "")?;
        assert_eq!(keys(db.prefix(b"a\xff").rev()), r"a\xff\xff a\xff");
        assert_eq!(keys(db.prefix(b"\xff")), r"\xff");
        assert_eq!(keys(db.range("a".."b")), r"a a\xff a\xff\xff");
        assert_eq!(keys(db.range(..="a")), " a");
        assert_eq!(keys(db.range("b".."a")), "");
        assert_eq!(db.scan("", 0, |_, _| unreachable!())?, 0);

        let table = db.table("long")?;
        table.write(|tx| (0..250u8).try_for_each(|key| tx.put([key], "")))?;
        let mut records: Iter = table.iter();
        let (mut front, mut back) = (Vec::new(), Vec::new());
        while let Some(record) = records.next() {
            front.push(record?.0[0]);
            back.extend(records.by_ref().rev().take(3).map(|record| record.unwrap().0[0]));
        }
        assert!(front.into_iter().chain(back.into_iter().rev()).eq(0..250));
        Ok(())
    });
}

#[test]
fn hundreds_of_tables_stay_apart_and_belong_to_their_store() -> Result<()> {
    let (home, abroad) = (in_memory(), in_memory());
    let names = || (0..300).map(|number| format!("table {number:03}"));
    let db = Db::open(&home)?;
    names().try_for_each(|name| db.table(&name)?.put("", name))?;
    drop(db);
    let db = Db::open(&home)?;
    assert!(db.table_names()?.into_iter().eq(names()) && records(&db).is_empty());
    assert!(
        names().all(|name| records(&db.table(&name).unwrap()) == [(Vec::new(), name.into_bytes())])
    );
    let foreign = Db::open(&abroad)?.table("table 000")?;
    assert!(matches!(db.write(|tx| tx.table(&foreign)?.put("", "")), Err(Error::Invalid(_))));
    Ok(())
}

/// Ascending keys skip the descent, on the strength of where the last one went.
#[test]
fn ascending_keys_survive_rollbacks_and_deletes_at_the_end() {
    each_db(|db| {
        let mut kept = Vec::new();
        for round in 0..60u32 {
            let keys = Vec::from_iter((round * 45..(round + 1) * 45).map(u32::to_be_bytes));
            let undone = db.write(|tx| {
                keys.iter().try_for_each(|key| tx.put(key, "undone")).and(Err::<(), _>(Error::Full))
            });
            assert!(undone.is_err());
            // Greater than all that were undone, and then smaller.
            let order = keys[44..].iter().chain(&keys).chain(&keys[44..]);
            order.into_iter().try_for_each(|key| db.put(key, key))?;
            let staying = round as usize % keys.len();
            keys[staying..].iter().try_for_each(|key| db.delete(key).map(drop))?;
            kept.extend(keys[..staying].iter().map(|key| (key.to_vec(), key.to_vec())));
        }
        assert_eq!(records(db), kept);
        Ok(())
    });
}
