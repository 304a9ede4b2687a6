//! Typed tables: order, round trips, the stored bytes, and what is refused.

use nvstore::{Db, EngineKind, Error, Options, Result, Storable, TypedTable};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::CString;
use std::fmt::Debug;
use std::net::Ipv4Addr;
use tempfile::TempDir;

fn open() -> (TempDir, Db) {
    let dir = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
    let db = Options::new().engine(EngineKind::NvmCow).open(dir.path()).unwrap();
    (dir, db)
}

fn keys<K, V>(records: impl Iterator<Item = Result<(K, V)>>) -> Vec<K> {
    records.map(|record| record.unwrap().0).collect()
}

/// Stores a value as one type and reads it as another.
fn reread<A: Storable, B: Storable>(value: &A) -> Result<B> {
    let (_dir, db) = open();
    let stored = db.typed::<(), A>()?.put(&(), value);
    assert_eq!(db.iter().count(), usize::from(stored.is_ok()));
    stored?;
    Ok(db.typed::<(), B>()?.get(&())?.unwrap())
}

#[track_caller]
fn assert_round_trip<V: Storable + PartialEq + Debug>(value: V) {
    assert_eq!(reread::<V, V>(&value).unwrap(), value);
}

#[track_caller]
fn assert_refused<T: Debug>(outcome: Result<T>, cause: &str) {
    assert!(matches!(&outcome, Err(Error::Invalid(why)) if why.contains(cause)), "{outcome:?}");
}

#[track_caller]
fn assert_wrong_type<T: Debug>(outcome: Result<T>) {
    assert!(matches!(outcome, Err(Error::WrongType(_))), "{outcome:?}");
}

/// Stores each item as a key and as its value, and expects them back in order.
fn assert_sorted<K: Storable + Ord + Clone + Debug>(items: Vec<K>) {
    let (_dir, db) = open();
    let table = db.typed::<K, K>().unwrap();
    table.write(|tx| items.iter().try_for_each(|item| tx.put(item, item))).unwrap();
    let sorted: Vec<K> = BTreeSet::from_iter(items).into_iter().collect();
    assert_eq!(keys(table.iter()), sorted);
    sorted.iter().for_each(|item| assert_eq!(table.get(item).unwrap().as_ref(), Some(item)));
    let (low, high) = (sorted.len() / 3, sorted.len() * 2 / 3);
    assert_eq!(keys(table.range::<K>(&sorted[low]..&sorted[high])), sorted[low..high]);
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Shape {
    Unit,
    Boxed(Option<Option<bool>>),
    Pair(String, i16),
    Fields { list: Vec<u8>, bytes: CString, letter: char },
}

/// Short, so that many share a start, and full of the bytes that need care.
fn text() -> impl Strategy<Value = String> {
    "[\\x00-\\x02aÿ\\u{10FFFF}]{0,3}"
}

fn shape() -> impl Strategy<Value = Shape> {
    let fields = (vec(any::<u8>(), 0..2), vec(1..4u8, 0..3), any::<char>());
    prop_oneof![
        Just(Shape::Unit),
        any::<Option<Option<bool>>>().prop_map(Shape::Boxed),
        (text(), any::<i16>()).prop_map(|(text, number)| Shape::Pair(text, number)),
        fields.prop_map(|(list, bytes, letter)| Shape::Fields {
            list,
            bytes: CString::new(bytes).unwrap(),
            letter
        }),
    ]
}

proptest! {
    #![proptest_config(Config {
        cases: 48,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn integers_of_every_length_sort(parts in vec((any::<i128>(), 0..128), 1..80)) {
        assert_sorted(parts.iter().map(|(bits, shift)| bits >> shift).collect());
        assert_sorted(parts.iter().map(|&(bits, shift)| bits as u128 >> shift).collect());
    }

    #[test]
    fn compound_keys_sort(items in vec((vec(text(), 0..2), shape(), any::<i8>()), 1..80)) {
        assert_sorted(items);
    }

    #[test]
    fn floats_sort_and_keep_their_bits(bits in vec(any::<u64>(), 0..40)) {
        let (_dir, db) = open();
        let mut floats = vec![0.0, -0.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN, -f64::NAN];
        floats.extend(bits.iter().copied().map(f64::from_bits));
        let wide = db.typed_table::<f64, ()>("wide")?;
        floats.iter().try_for_each(|float| wide.put(float, &()))?;
        floats.sort_by(f64::total_cmp);
        prop_assert!(keys(wide.iter()).into_iter().map(f64::to_bits).eq(floats.iter().map(|f| f.to_bits())));

        let mut floats: Vec<f32> = bits.iter().map(|&bits| f32::from_bits(bits as u32)).collect();
        let narrow = db.typed_table::<f32, ()>("narrow")?;
        floats.iter().try_for_each(|float| narrow.put(float, &()))?;
        floats.sort_by(f32::total_cmp);
        prop_assert!(keys(narrow.iter()).into_iter().map(f32::to_bits).eq(floats.iter().map(|f| f.to_bits())));
    }

    #[test]
    fn prefixes_match_whole_fields(items in vec((text(), -2..2i64, any::<u8>()), 1..60)) {
        let (_dir, db) = open();
        let (tuples, texts) = (db.typed_table("tuples")?, db.typed_table::<String, ()>("texts")?);
        items.iter().try_for_each(|item| tuples.put(item, &()).and(texts.put(&item.0, &())))?;
        let tuples: TypedTable<(String, i64, u8), ()> = tuples;
        let (name, number, _) = &items[0];
        let mut expected = keys(tuples.iter());
        expected.retain(|key| key.0 == *name);
        prop_assert_eq!(&keys(tuples.prefix(name)), &expected);
        prop_assert_eq!(&keys(tuples.prefix(&(name,))), &expected);
        expected.retain(|key| key.1 == *number);
        prop_assert_eq!(keys(tuples.prefix(&(name, number))), expected);
        let mut expected = keys(texts.iter());
        expected.retain(|key| key.starts_with(name));
        prop_assert_eq!(keys(texts.prefix(name)), expected);
    }

    #[test]
    fn altered_bytes_never_panic(item in shape(), edits in vec(any::<(usize, u8)>(), 40)) {
        let (_dir, db) = open();
        let table = db.typed::<Shape, Shape>()?;
        table.put(&item, &item)?;
        let (key, value) = db.iter().next().unwrap()?;
        for (at, byte) in edits {
            let [mut other_key, mut other_value] = [key.clone(), value.clone()];
            other_key[at % key.len()] = byte;
            other_value[at % value.len()] = byte;
            db.put(other_key, &value)?;
            db.put(&key, other_value)?;
            prop_assert!(matches!(table.get(&item), Ok(Some(_)) | Err(Error::WrongType(_))));
            db.put(&key, &value[..at % value.len()])?;
            assert_wrong_type(table.get(&item));
        }
        prop_assert!(table.iter().all(|record| matches!(record, Ok(_) | Err(Error::WrongType(_)))));
    }
}

#[test]
fn integers_sort_where_their_length_changes() {
    let edges = (0..127).map(|bits| 1i128 << bits).chain([208]).flat_map(|edge| [edge, -edge]);
    let near = edges.flat_map(|edge| [edge - 1, edge, edge + 1]);
    assert_sorted(near.chain([i128::MIN, i128::MAX]).collect());
}

/// Stores written by any release hold these bytes. Never change them.
#[test]
fn the_stored_bytes_are_fixed() {
    #[track_caller]
    fn pinned<T: Storable + PartialEq + Debug>(item: T, key: &[u8], value: &[u8]) {
        let (_dir, db) = open();
        let table = db.typed::<T, T>().unwrap();
        table.put(&item, &item).unwrap();
        assert_eq!(db.iter().next().unwrap().unwrap(), (key.to_vec(), value.to_vec()));
        assert_eq!(table.get(&item).unwrap(), Some(item));
    }
    let numbers = b"\x0A\x20\xEF\xF0\xD0\xF1\x01\x00\x1F\xFF\x1E\xFE\xFF\x00";
    pinned((0u8, 207i32, 208u64, 256u128, -1i8, -257i64), numbers, numbers);
    let floats = b"\x0A\x06\xBF\x80\0\0\x07\x3F\xFF\xFF\xFF\xFF\xFF\xFF\xFF\x00";
    pinned((1f32, -2f64), floats, floats);
    let small = b"\x0A\x01\x02\x03\x04\x05\x00";
    pinned(((), None::<u8>, Some(false), true), small, small);
    pinned("a\0\x01".to_owned(), b"\x08a\x01\x01\x01\x02\x00", b"\x08\x23a\0\x01");
    pinned(Ipv4Addr::new(1, 2, 3, 4), b"\x0A\x21\x22\x23\x24\x00", b"\x08\x271.2.3.4");
    pinned(Shape::Unit, b"\x0C\x20\x08Unit\x00\x01", b"\x0C\x08\x24Unit\x01");
    pinned(
        Shape::Fields { list: vec![1], bytes: c"b".into(), letter: 'z' },
        b"\x0C\x23\x08Fields\x00\x0A\x0A\x21\x00\x09b\x00\x08z\x00\x00",
        b"\x0C\x08\x26Fields\x0B\x08\x24list\x0A\x21\x00\x08\x25bytes\x09\x21b\x08\x26letter\x08\x21z\x00",
    );
}

#[derive(Debug, PartialEq, Default, Serialize, Deserialize)]
struct Sparse {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    tags: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<String>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Loose {
    Nothing,
    Number(i64),
    Shape(Shape),
    Host { address: Ipv4Addr },
    Shadowed { address: Ipv4Addr, port: u16 },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Flat {
    #[serde(flatten)]
    sparse: Sparse,
    #[serde(flatten)]
    rest: HashMap<String, Loose>,
}

#[test]
fn common_attributes_round_trip() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(tag = "kind", rename_all = "snake_case")]
    enum Inside {
        Empty,
        Holds { shape: Shape },
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(tag = "kind", content = "body")]
    enum Beside {
        Empty,
        Holds(u8, u8),
    }
    let sparse = || Sparse { tags: vec![], note: Some("hi".into()) };
    assert_round_trip((Sparse::default(), sparse()));
    assert_round_trip([Loose::Nothing, Loose::Host { address: Ipv4Addr::LOCALHOST }]);
    assert_round_trip([Shape::Unit, Shape::Boxed(Some(None))].map(Loose::Shape));
    let rest = (-20..20).map(|number| (number.to_string(), Loose::Number(number))).collect();
    assert_round_trip(Flat { sparse: sparse(), rest });
    assert_round_trip([Inside::Empty, Inside::Holds { shape: Shape::Unit }]);
    assert_round_trip([Beside::Empty, Beside::Holds(1, 2)]);
    assert_round_trip(BTreeMap::from([((1, 2), Some(())), ((3, 4), None)]));
}

#[test]
fn what_would_not_read_back_is_refused() {
    #[derive(Debug, Serialize, Deserialize)]
    struct NoDefault {
        #[serde(skip_serializing_if = "Vec::is_empty")]
        tags: Vec<u8>,
    }
    #[derive(Debug, Serialize, Deserialize)]
    struct Chain(Option<Box<Chain>>);
    assert_refused(reread::<_, NoDefault>(&NoDefault { tags: vec![] }), "missing field `tags`");
    let shadowed = Loose::Shadowed { address: Ipv4Addr::LOCALHOST, port: 80 };
    assert_refused(reread::<_, Loose>(&shadowed), "a different value");
    let deep = (0..300).fold(Chain(None), |inner, _| Chain(Some(inner.into())));
    assert_refused(reread::<_, Chain>(&deep), "nested");

    let (_dir, db) = open();
    assert_refused(db.typed::<Sparse, ()>().unwrap().put(&Sparse::default(), &()), "`tags`");
    let flat = Flat { sparse: Sparse::default(), rest: HashMap::new() };
    assert_refused(db.typed::<Flat, ()>().unwrap().put(&flat, &()), "no fixed order");
    let long = db.typed::<String, ()>().unwrap().put(&"k".repeat(nvstore::MAX_KEY), &());
    assert!(matches!(long, Err(Error::TooLarge { .. })));
    let pairs = db.typed::<(u8, String), ()>().unwrap();
    for mut misfit in [pairs.prefix("a"), pairs.prefix(&(1, 2)), pairs.prefix(&(1, "a", 3))] {
        assert_refused(misfit.next().unwrap(), "prefix");
        assert!(misfit.next().is_none());
    }
    assert_eq!(db.iter().count(), 0);
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Point {
    x: u8,
    y: u8,
}

#[test]
fn values_of_another_type_are_errors() {
    assert_wrong_type(reread::<_, u64>(&-1));
    assert_wrong_type(reread::<_, u8>(&256));
    assert_wrong_type(reread::<_, f64>(&1));
    assert_wrong_type(reread::<_, f32>(&0.1f64));
    assert_wrong_type(reread::<_, Shape>(&0));
    assert_wrong_type(reread::<_, String>(&vec![b'a']));
    assert_wrong_type(reread::<_, Point>(&(1, 2)));
    assert_wrong_type(reread::<_, (u8, u8)>(&(1, 2, 3)));
    assert_wrong_type(reread::<_, Sparse>(&Point { x: 1, y: 2 }));
    let message = reread::<_, u32>(&String::new()).unwrap_err().to_string();
    assert_eq!(message, "a stored value is not of type u32: expected an integer, found a string");
}

#[test]
fn keys_of_another_type_are_errors() {
    #[derive(Debug, Serialize, Deserialize)]
    enum Reordered {
        Added,
        Unit,
    }
    let (_dir, db) = open();
    let early = db.typed::<Reordered, ()>().unwrap();
    db.typed::<Shape, ()>().unwrap().put(&Shape::Unit, &()).unwrap();
    assert_wrong_type(early.iter().next().unwrap());
    assert_wrong_type(db.typed::<Reordered, ()>());
    assert_wrong_type(db.typed::<String, ()>());
}

#[test]
fn a_value_type_can_grow() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Later {
        #[serde(default)]
        z: u8,
        #[serde(alias = "y")]
        height: Option<i64>,
    }
    assert_eq!(reread::<_, Later>(&Point { x: 1, y: 2 }).unwrap(), Later { z: 0, height: Some(2) });
}

#[test]
fn transactions_and_snapshots_span_tables() -> Result<()> {
    let (_dir, db) = open();
    let names = db.typed_table::<i32, String>("names")?;
    let ids = db.typed_table::<String, i32>("ids")?;
    let add = |id, name: &str, outcome: Result<()>| {
        db.write(|tx| {
            tx.typed(&names)?.put(&id, name)?;
            tx.typed(&ids)?.put(name, &id)?;
            assert_eq!(keys(tx.typed(&names)?.range(id..=id)), [id]);
            outcome
        })
    };
    add(-1, "ada", Ok(()))?;
    let before = db.snapshot()?;
    add(2, "bob", Ok(()))?;
    assert!(add(3, "cy", Err(Error::Full)).is_err());
    let both =
        db.read(|tx| Ok((keys(tx.typed(&names)?.iter().rev()), tx.typed(&ids)?.get("cy")?)))?;
    assert_eq!(both, (vec![2, -1], None));
    assert_eq!((names.delete_range(..0)?, ids.delete("ada")?), (1, true));
    assert_eq!(keys(before.typed(&names)?.iter()), [-1]);
    assert_eq!(keys(before.typed(&ids)?.prefix("a")), ["ada"]);
    Ok(())
}

#[test]
fn compare_and_swap_compares_values_and_loses_no_update() {
    let (_dir, db) = open();
    let table = db.typed::<(), HashMap<u8, u32>>().unwrap();
    let counts = |count| (0..20).map(|key| (key, count)).collect::<HashMap<_, _>>();
    let increment = || {
        let mut seen: Option<u32> = None;
        while let Err(mismatch) = table
            .compare_and_swap(&(), seen.map(counts).as_ref(), Some(&counts(seen.unwrap_or(0) + 1)))
            .unwrap()
        {
            seen = mismatch.current.map(|current| current[&0]);
        }
    };
    std::thread::scope(|scope| {
        (0..4).for_each(|_| _ = scope.spawn(|| (0..50).for_each(|_| increment())))
    });
    assert_eq!(table.compare_and_swap(&(), Some(&counts(200)), None).unwrap(), Ok(()));
    assert_eq!(table.get(&()).unwrap(), None);
}
