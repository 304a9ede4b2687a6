//! The journal on real files: what survives, and what counts as damage.

use nvstore_emulator::{Access, SECTOR, Storage};
use nvstore_engine_core::journal::{Journal, Op, Recovery};
use nvstore_engine_core::{Config, Error, Result};
use std::fs;
use tempfile::TempDir;

const SEGMENT: &str = "000001.wal";

struct Store(TempDir);

impl Store {
    /// A store that crashed after one small commit for each key in `0..commits`.
    fn crashed_after(commits: u8) -> Self {
        let store = Self(tempfile::tempdir().unwrap());
        let (mut journal, _) = store.open().unwrap();
        (0..commits).for_each(|key| put(&mut journal, key, 10).unwrap());
        store
    }

    fn begin(&self, access: Access, config: &Config) -> Result<Recovery> {
        Recovery::begin(&Storage::open(self.0.path(), access)?, config, *b"nvs-test")
    }

    /// The journal, and the keys that it replayed.
    fn open_as(&self, access: Access) -> Result<(Journal, Vec<u8>)> {
        let mut keys = Vec::new();
        let journal = self.begin(access, &Config::tiny())?.replay(|op| {
            let (Op::Put { key, .. } | Op::Patch { key, .. } | Op::Delete { key }) = op;
            keys.extend(key);
            Ok(())
        })?;
        Ok((journal, keys))
    }

    fn open(&self) -> Result<(Journal, Vec<u8>)> {
        self.open_as(Access::ReadWrite)
    }

    /// The keys that a read-only open finds while `name` is damaged, or `None` for `Corrupt`.
    fn keys_after(&self, name: &str, damage: impl FnOnce(&mut Vec<u8>)) -> Option<Vec<u8>> {
        let path = self.0.path().join(name);
        let whole = fs::read(&path).unwrap();
        let mut damaged = whole.clone();
        damage(&mut damaged);
        fs::write(&path, damaged).unwrap();
        let outcome = self.open_as(Access::ReadOnly);
        fs::write(&path, whole).unwrap();
        match outcome {
            Ok((_, keys)) => Some(keys),
            Err(Error::Corrupt(_)) => None,
            Err(other) => panic!("{other}"),
        }
    }

    fn len(&self, name: &str) -> usize {
        fs::metadata(self.0.path().join(name)).unwrap().len() as usize
    }
}

fn put(journal: &mut Journal, key: u8, len: usize) -> Result<()> {
    journal.record(Op::Put { key: &[key], value: &vec![key | 1; len] })?;
    journal.commit().inspect_err(|_| journal.rollback())?;
    journal.sync()
}

#[test]
fn rollback_drops_only_the_open_transaction() {
    let store = Store::crashed_after(0);
    let (mut journal, _) = store.open().unwrap();
    let kept = Op::Patch { key: b"kept", offset: 7, bytes: b"new" };
    journal.record(kept).unwrap();
    journal.commit().unwrap();
    journal.record(Op::Delete { key: b"dropped" }).unwrap();
    journal.rollback();
    journal.sync().unwrap();
    let mut replayed = Vec::new();
    let recovery = store.begin(Access::ReadOnly, &Config::tiny()).unwrap();
    let note = |op: Op| {
        replayed.push(op == kept);
        Ok(())
    };
    recovery.replay(note).unwrap();
    assert_eq!(replayed, [true]);
}

#[test]
fn damage_to_a_crashed_log_costs_at_most_the_last_commit() {
    for commits in [5, 27, 90] {
        let store = Store::crashed_after(commits);
        let all: Vec<u8> = (0..commits).collect();
        let allowed = |keys: Option<Vec<u8>>| {
            keys.is_none_or(|keys| all.starts_with(&keys) && keys.len() + 1 >= all.len())
        };
        for at in (0..store.len(SEGMENT)).step_by(SECTOR) {
            assert!(allowed(store.keys_after(SEGMENT, |file| file[at..][..SECTOR].fill(0))));
        }
        for at in (0..store.len(SEGMENT)).step_by(29) {
            assert!(allowed(store.keys_after(SEGMENT, |file| file[at] ^= 4)), "flip at {at}");
            assert!(allowed(store.keys_after(SEGMENT, |file| file.truncate(at))), "cut at {at}");
        }
    }
}

#[test]
fn damage_to_a_closed_store_never_gives_an_older_state() {
    let store = Store::crashed_after(12);
    store.open().unwrap().0.close().unwrap();
    for name in [SEGMENT, "manifest"] {
        for at in (0..store.len(name).min(1100)).step_by(3) {
            let keys = store.keys_after(name, |file| file[at] ^= 1);
            assert!(keys.is_none_or(|keys| keys.len() == 12), "flip at {at} of {name}");
        }
    }
}

#[test]
fn a_torn_record_is_dropped_and_erased() {
    let store = Store::crashed_after(3);
    put(&mut store.open().unwrap().0, 3, 20_000).unwrap();
    let path = store.0.path().join(SEGMENT);
    let mut file = fs::read(&path).unwrap();
    file[4 * SECTOR..][..SECTOR].fill(0);
    fs::write(&path, file).unwrap();

    put(&mut store.open().unwrap().0, 4, 10).unwrap();
    assert_eq!(store.open().unwrap().1, [0, 1, 2, 4]);
    assert!(fs::read(&path).unwrap()[2 * SECTOR..].iter().all(|&byte| byte == 0));
}

#[test]
fn publishing_replaces_old_segments_and_orphans_go_at_open() {
    let store = Store::crashed_after(3);
    fs::write(store.0.path().join("notes.txt"), "mine").unwrap();
    let (mut journal, _) = store.open().unwrap();
    let segment = journal.rotate().unwrap();
    put(&mut journal, 3, 10).unwrap();
    assert_eq!(store.open_as(Access::ReadOnly).unwrap().1, [0, 1, 2, 3]);
    let published = journal.create_file().unwrap();
    journal.create_file().unwrap();
    journal.publish([&published], b"payload", Some(segment)).unwrap();
    journal.check().unwrap();

    let recovery = store.begin(Access::ReadOnly, &Config::tiny()).unwrap();
    assert_eq!(recovery.payload(), b"payload");
    assert_eq!(recovery.files().map(|file| file.unwrap().id).collect::<Vec<_>>(), [published.id]);
    assert_eq!(store.open().unwrap().1, [3]);
    let names = Storage::open(store.0.path(), Access::ReadOnly).unwrap().list().unwrap();
    assert_eq!(names, ["000002.wal", "000003.dat", "manifest", "notes.txt", "spare"]);
}

#[test]
fn a_missing_file_is_damage() {
    for name in [SEGMENT, "manifest", "spare"] {
        let store = Store::crashed_after(1);
        fs::remove_file(store.0.path().join(name)).unwrap();
        assert!(matches!(store.open(), Err(Error::Corrupt(_))), "{name}");
    }
}

#[test]
fn at_the_maximum_size_only_deletes_commit() {
    let store = Store::crashed_after(0);
    let config = Config { max_size: 64 << 10, ..Config::tiny() };
    let mut journal = store.begin(Access::ReadWrite, &config).unwrap().replay(|_| Ok(())).unwrap();
    let refused = (0..=255).find_map(|key| put(&mut journal, key, 500).err());
    assert!(matches!(refused, Some(Error::Full)) && journal.is_short_of_space());
    assert!(journal.footprint().total() <= config.max_size);
    for key in 0..=255 {
        journal.record(Op::Delete { key: &[key] }).unwrap();
        journal.commit().unwrap();
        journal.sync().unwrap();
    }
    assert_eq!(store.open().unwrap().1.last(), Some(&255));
}
