//! What is particular to `log`: levels, deltas across them, bounded space, and running out of it.

use nvstore_emulator::sim::{Fault, Image, Sim, Step};
use nvstore_emulator::{Access, Medium};
use nvstore_engine_core::{Config, Direction, Engine, Error, KeyRange, Result, checksum};
use nvstore_engine_log::LOG;
use std::ops::{Bound, ControlFlow};

struct Store {
    sim: Sim,
    engine: Box<dyn Engine>,
}

impl Store {
    fn open(image: Image, config: &Config) -> Result<Self> {
        let sim = Sim::new(Medium::Disk, image);
        Ok(Self { engine: (LOG.open)(&sim.storage(Access::ReadWrite), config)?, sim })
    }

    fn new(config: &Config) -> Self {
        Self::open(Image::new(), config).unwrap()
    }

    fn write<T>(&mut self, write: impl FnOnce(&mut dyn Engine) -> Result<T>) -> Result<()> {
        let committed = write(&mut *self.engine).and_then(|_| self.engine.commit());
        committed.inspect_err(|_| self.engine.rollback().unwrap())?;
        self.engine.sync().expect("a committed transaction has its space");
        Ok(())
    }

    fn put(&mut self, number: u64, len: usize) -> Result<()> {
        self.write(|engine| engine.put(&key(number), &vec![number as u8; len]))
    }

    fn delete(&mut self, number: u64) -> Result<()> {
        self.write(|engine| engine.delete(&key(number)))
    }

    fn count(&self, event: &str) -> u64 {
        self.engine.events().into_iter().find(|(name, _)| *name == event).unwrap().1
    }

    fn disk(&self) -> u64 {
        self.sim.image().values().map(|file| file.len() as u64).sum()
    }

    fn values(&self, range: KeyRange, direction: Direction) -> Result<Vec<Vec<u8>>> {
        let mut values = Vec::new();
        self.engine.scan(range, direction, &mut |_, value| {
            values.push(value.to_vec());
            ControlFlow::Continue(())
        })?;
        Ok(values)
    }

    fn all(&self) -> Result<Vec<Vec<u8>>> {
        self.values(KeyRange::ALL, Direction::Forward)
    }
}

fn key(number: u64) -> [u8; 8] {
    number.to_be_bytes()
}

fn scatter(number: u64) -> u64 {
    checksum(&key(number), 0)
}

#[test]
fn a_crash_between_any_steps_of_maintenance_keeps_deltas_on_their_values() {
    let config = Config { page_size: 256, ..Config::tiny() };
    let (mut store, mut values) = (Store::new(&config), vec![vec![]; 200]);
    let mut compactions = 0;
    for round in 0..4000 {
        let (number, byte) = (scatter(round) % 200, round as u8);
        let value: &mut Vec<u8> = &mut values[number as usize];
        if value.is_empty() || round % 5 == 0 {
            *value = vec![byte; 150 + usize::from(byte % 50)];
            store.write(|engine| engine.put(&key(number), value)).unwrap();
        } else if round % 17 == 0 {
            value.clear();
            store.delete(number).unwrap();
        } else {
            let offset = usize::from(byte % 140);
            value[offset..][..4].fill(byte);
            store.write(|engine| engine.patch(&key(number), offset, &[byte; 4])).unwrap();
        }
        let crashed = Store::open(store.sim.image(), &config).unwrap();
        assert!(crashed.all().unwrap().iter().eq(values.iter().filter(|value| !value.is_empty())));
        if round % 23 == 0 {
            crashed.engine.check().unwrap();
            compactions += std::mem::replace(&mut store, crashed).count("compaction");
        }
    }
    assert!(compactions > 50, "{compactions}");
}

#[test]
fn tables_of_many_sections_are_read_through_a_small_cache() {
    let config =
        Config { page_size: 128, memory: 128 << 10, log_size: 32 << 10, ..Config::default() };
    let mut store = Store::new(&config);
    (0..6000).for_each(|step| store.put(step * 7 % 6000 * 2, 20).unwrap());
    store.engine.check().unwrap();
    let mut value = Vec::new();
    for number in (0..2).flat_map(|_| 0..12_000) {
        let is_found = store.engine.get(&key(number), &mut value).unwrap();
        assert_eq!(
            is_found.then_some(&value[..]),
            (number % 2 == 0).then_some(&[number as u8; 20][..])
        );
    }
    assert!(store.count("eviction") > 0);
    for number in (0..11_990).step_by(3) {
        let (low, high) = (key(number), key(number + 8));
        let range = KeyRange { low: Bound::Excluded(&low), high: Bound::Included(&high) };
        let inside = (number + 1..=number + 8).filter(|number| number % 2 == 0);
        let mut expected: Vec<_> = inside.map(|number| vec![number as u8; 20]).collect();
        assert_eq!(store.values(range, Direction::Forward).unwrap(), expected);
        expected.reverse();
        assert_eq!(store.values(range, Direction::Backward).unwrap(), expected);
    }
}

#[test]
fn keys_in_order_move_down_without_being_rewritten() {
    let mut store = Store::new(&Config::default());
    (0..3000).for_each(|number| store.put(number, 1000).unwrap());
    assert!(store.count("table move") > 5);
    assert_eq!(store.count("compaction"), 0);
}

#[test]
fn a_commit_costs_one_write_and_one_sync_and_an_idle_sync_nothing() {
    let mut store = Store::new(&Config::default());
    store.put(0, 100).unwrap();
    store.sim.start_trace();
    store.put(1, 100).unwrap();
    store.engine.sync().unwrap();
    let trace = store.sim.take_trace();
    assert!(matches!(trace[..], [Step::Write { .. }, Step::Sync { .. }]), "{trace:?}");
    assert!(store.disk() < 1 << 20);
}

#[test]
fn space_follows_the_live_data() {
    const KEYS: u64 = 2000;
    let mut store = Store::new(&Config { log_size: 8 << 10, ..Config::default() });
    for len in [500, 900, 200, 600, 1000, 100, 400] {
        (0..KEYS).for_each(|number| store.put(scatter(number), len).unwrap());
        let (disk, live) = (store.disk(), KEYS * (8 + len as u64));
        assert!(disk < 3 * live, "{disk} bytes hold {live}");
    }
    (0..KEYS).for_each(|number| store.delete(scatter(number)).unwrap());
    assert!(store.disk() < 100 << 10, "{}", store.disk());
}

fn fill_delete_and_refill(mut store: Store) {
    for start in [1 << 20, 2 << 20, 3 << 20] {
        let refused = (start..).find_map(|n| store.put(scatter(n), 300).err().map(|why| (n, why)));
        let Some((end, Error::Full)) = refused else { panic!("{refused:?}") };
        assert!(end > start + 100, "only {} fit", end - start);
        assert!(!store.engine.get(&key(scatter(end)), &mut Vec::new()).unwrap());
        (start..end).for_each(|number| store.delete(scatter(number)).unwrap());
        store.engine.check().unwrap();
    }
    store.engine.close().unwrap();
}

#[test]
fn deletes_free_space_at_the_maximum_size() {
    for config in [Config::tiny(), Config::default()] {
        fill_delete_and_refill(Store::new(&Config { max_size: 256 << 10, ..config }));
    }
}

#[test]
fn deletes_free_space_on_a_full_disk() {
    for (config, records) in [(Config::tiny(), 1000), (Config::default(), 12_000)] {
        let mut store = Store::new(&config);
        (0..records).for_each(|number| store.put(scatter(number), 300).unwrap());
        store.sim.inject(Some(Fault::NoSpace(0)));
        assert!((records..).any(|number| store.put(scatter(number), 300).is_err()));
        (0..records).for_each(|number| store.delete(scatter(number)).unwrap());
        fill_delete_and_refill(store);
    }
}

#[test]
fn damage_to_a_table_is_found_and_never_read_as_data() {
    let mut store = Store::new(&Config::tiny());
    (0..60).for_each(|number| store.put(scatter(number), 60).unwrap());
    store.engine.close().unwrap();
    let (image, expected) = (store.sim.image(), store.all().unwrap());
    let tables: Vec<_> = image.iter().filter(|(name, _)| name.ends_with(".dat")).collect();
    assert!(!tables.is_empty());
    for (name, at) in
        tables.iter().flat_map(|(name, file)| (0..file.len()).map(move |at| (name, at)))
    {
        let mut damaged = image.clone();
        damaged.get_mut(*name).unwrap()[at] ^= 0x10;
        let checked = Store::open(damaged, &Config::tiny()).and_then(|store| {
            assert!(store.all().ok().is_none_or(|values| values == expected));
            let found = |number| store.engine.get(&key(scatter(number)), &mut Vec::new()).ok();
            assert!((0..60).all(|number| found(number) != Some(false)));
            store.engine.check()
        });
        assert!(matches!(checked, Err(Error::Corrupt(_))), "byte {at} of {name}");
    }
}
