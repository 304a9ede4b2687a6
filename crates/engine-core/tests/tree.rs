//! Trees whose leaves were packed by ascending keys, against a model.

use nvstore_emulator::sim::{Image, Sim};
use nvstore_emulator::{Access, Medium};
use nvstore_engine_core::{Config, Cursor, Direction, Record, Result, Tree, Updates, checksum};
use nvstore_nvm_alloc::{Pool, Ptr};
use std::collections::BTreeMap;
use std::ops::Bound;

fn random(number: u64, seed: u64) -> u64 {
    checksum(&number.to_le_bytes(), seed)
}

/// Keys whose heads are exact, blurred, clustered, tied and of mixed length.
const FAMILIES: [fn(u64) -> Vec<u8>; 5] = [
    |number| number.to_be_bytes().to_vec(),
    |number| random(number, 0).to_be_bytes().to_vec(),
    |number| (random(number / 5, 0) << 8 | (number % 5)).to_be_bytes().to_vec(),
    |number| format!("{:-<60}{number}", number % 7).into_bytes(),
    |number| random(number, 0).to_be_bytes()[..number as usize % 9].to_vec(),
];

struct Subject {
    pool: Pool,
    tree: Tree,
    root: Ptr,
    model: BTreeMap<Vec<u8>, Vec<u8>>,
}

impl Subject {
    /// A tree that was given every other key of the first 2,000, in order.
    fn ascending(updates: Updates, key: fn(u64) -> Vec<u8>) -> Result<Self> {
        let storage = Sim::new(Medium::Tmpfs, Image::new()).storage(Access::ReadWrite);
        let (pool, tree) = (Config::tiny().open_pool(&storage, "test")?, Tree::new(512, updates)?);
        let mut subject = Self { pool, tree, root: Ptr::NULL, model: BTreeMap::new() };
        let keys: BTreeMap<_, _> = (0..2000).step_by(2).map(|at| (key(at), at)).collect();
        keys.iter().try_for_each(|(key, &at)| subject.set(key, Some(at as usize % 150)))?;
        assert!(
            subject.tree.events().iter().any(|&(what, times)| what == "packed leaf" && times > 20)
        );
        Ok(subject)
    }

    fn set(&mut self, key: &[u8], len: Option<usize>) -> Result<()> {
        let Self { pool, tree, root, model } = self;
        let value = len.map(|len| vec![len as u8; len]);
        let record = value.as_ref().map(|value| Record::new(key, value).store(pool)).transpose()?;
        let old = tree.set(pool, root, key, record)?;
        assert_eq!(old.is_some(), model.remove(key).is_some());
        model.extend(value.map(|value| (key.to_vec(), value)));
        tree.retired.drain(..).chain(old).for_each(|ptr| pool.free(ptr));
        pool.sync()
    }

    fn agrees(&self, key: fn(u64) -> Vec<u8>) -> Result<()> {
        let Self { pool, root, model, .. } = self;
        for key in (0..2000).map(key) {
            let found = Tree::get(pool, *root, &key)?.map(|(_, record)| record.value);
            assert_eq!(found, model.get(&key).map(Vec::as_slice));
            let first = |direction| {
                let mut cursor = Cursor::new(pool, *root, Bound::Included(&key), direction)?;
                cursor.advance().map(|next| next.map(|(_, record)| record.key.to_vec()))
            };
            let (after, before) =
                (model.range(key.clone()..).next(), model.range(..=key.clone()).next_back());
            assert_eq!(first(Direction::Forward)?.as_ref(), after.map(|(key, _)| key));
            assert_eq!(first(Direction::Backward)?.as_ref(), before.map(|(key, _)| key));
        }
        let mut owned = Vec::new();
        assert_eq!(Tree::check(pool, *root, &mut owned)?, model.len() as u64);
        pool.check(owned)
    }
}

#[test]
fn packed_leaves_are_read_changed_and_merged_like_any_other() -> Result<()> {
    for updates in [Updates::InPlace, Updates::CopyOnWrite] {
        // Out of eight changes, how many are puts.
        for (key, puts) in FAMILIES.into_iter().flat_map(|key| [(key, 0), (key, 1), (key, 5)]) {
            let mut subject = Subject::ascending(updates, key)?;
            for step in 0..6000 {
                if step % 1500 == 0 {
                    subject.agrees(key)?;
                }
                let len = (random(step, 2) % 8 < puts).then_some(step as usize % 300);
                subject.set(&key(random(step, 1) % 2000), len)?;
            }
            subject.agrees(key)?;
        }
    }
    Ok(())
}

#[test]
fn deletes_merge_packed_leaves_and_allocate_nothing() -> Result<()> {
    for key in FAMILIES {
        let mut subject = Subject::ascending(Updates::InPlace, key)?;
        let before = subject.pool.usage().index;
        for number in (0..2000).filter(|number| number % 50 > 1) {
            let Subject { pool, tree, root, model } = &mut subject;
            model.remove(&key(number));
            tree.set(pool, root, &key(number), None)?.into_iter().for_each(|old| pool.free(old));
            assert_eq!(pool.new_offsets().count(), 0);
            pool.sync()?;
        }
        assert!(subject.pool.usage().index < before / 3);
        subject.agrees(key)?;
    }
    Ok(())
}
