//! One property that every engine must have: whatever it is told, with reopens in between, it
//! answers as a `BTreeMap` would.

use nvstore_emulator::sim::{Image, Sim};
use nvstore_emulator::{Access, Medium, Storage};
use nvstore_engine_core::{Config, Direction, Engine, EngineSpec, Error, KeyRange};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{RngSeed, TestCaseResult, TestRunner};
use std::collections::BTreeMap;
use std::ops::{Bound, ControlFlow};
use std::path::Path;

type Model = BTreeMap<Vec<u8>, Vec<u8>>;

/// Where each case gets its empty directory.
#[derive(Debug, Clone, Copy)]
pub enum Place<'a> {
    /// In a simulation of this medium.
    Simulated(Medium),
    /// In a new folder inside this one.
    Under(&'a Path),
}

/// Runs `cases` seeded sequences of operations. An error describes a shrunk failing one.
pub fn check(
    spec: &EngineSpec,
    config: &Config,
    place: Place,
    cases: u32,
    seed: u64,
) -> Result<(), String> {
    let settings = ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        max_shrink_iters: 2000,
        ..ProptestConfig::default()
    };
    let outcome = TestRunner::new(settings).run(&vec(operation(), 1..300), |operations| {
        let run = |open: &dyn Fn(Access) -> Result<Storage, Error>| {
            let engine = Some((spec.open)(&open(Access::ReadWrite)?, config)?);
            let (live, committed) = Default::default();
            Case { spec, config, open, engine, live, committed }.run(&operations)
        };
        match place {
            Place::Simulated(medium) => {
                let sim = Sim::new(medium, Image::new());
                run(&|access| Ok(sim.storage(access)))
            }
            Place::Under(parent) => {
                let folder = tempfile::tempdir_in(parent)?;
                run(&|access| Storage::open(&folder, access))
            }
        }
    });
    outcome.map_err(|failure| format!("{}: {failure}", spec.name))
}

/// A key: new, or picked from those that exist.
#[derive(Debug, Clone)]
enum Key {
    /// A run of one byte, so that keys share prefixes of every awkward length, then a tail.
    New {
        shared: usize,
        tail: Vec<u8>,
    },
    Existing(Index),
}

#[derive(Debug, Clone)]
enum Operation {
    Put {
        key: Key,
        len: usize,
    },
    /// Ascending keys that start with the given one.
    PutRun {
        key: Key,
        count: u16,
        len: usize,
    },
    Patch {
        key: Key,
        offset: usize,
        len: usize,
    },
    Delete(Key),
    DeleteRun {
        key: Key,
        count: usize,
    },
    Get(Key),
    Scan {
        low: Bound<Key>,
        high: Bound<Key>,
        direction: Direction,
        limit: usize,
    },
    Commit,
    Rollback,
    Sync,
    Reopen {
        closed: bool,
    },
}

fn key() -> impl Strategy<Value = Key> {
    let shared = prop_oneof![
        20 => select(&[0, 0, 1, 6, 7, 8, 39, 40, 47, 60]),
        1 => select(&[300, 4096 - 9]),
    ];
    let tail = vec(select(&[0, 1, b'k', b'z', 255]), 0..10);
    prop_oneof![
        (shared, tail).prop_map(|(shared, tail)| Key::New { shared, tail }),
        any::<Index>().prop_map(Key::Existing),
    ]
}

fn operation() -> impl Strategy<Value = Operation> {
    use Operation::*;
    let len = prop_oneof![20 => 0..40usize, 10 => 40..1200usize, 1 => 4000..70_000usize];
    let bound = || {
        prop_oneof![
            Just(Bound::Unbounded),
            key().prop_map(Bound::Included),
            key().prop_map(Bound::Excluded),
        ]
    };
    let direction = select(&[Direction::Forward, Direction::Backward]);
    prop_oneof![
        24 => (key(), len).prop_map(|(key, len)| Put { key, len }),
        2 => (key(), 1..150u16, 0..60usize).prop_map(|(key, count, len)| PutRun { key, count, len }),
        10 => (key(), 0..60usize, 0..30usize).prop_map(|(key, offset, len)| Patch { key, offset, len }),
        8 => key().prop_map(Delete),
        2 => (key(), 1..150usize).prop_map(|(key, count)| DeleteRun { key, count }),
        8 => key().prop_map(Get),
        6 => (bound(), bound(), direction, 1..80usize)
            .prop_map(|(low, high, direction, limit)| Scan { low, high, direction, limit }),
        8 => Just(Commit),
        3 => Just(Rollback),
        16 => Just(Sync),
        2 => any::<bool>().prop_map(|closed| Reopen { closed }),
    ]
}

struct Case<'a> {
    spec: &'a EngineSpec,
    config: &'a Config,
    open: &'a dyn Fn(Access) -> Result<Storage, Error>,
    /// `None` only while reopening.
    engine: Option<Box<dyn Engine>>,
    live: Model,
    committed: Model,
}

impl Case<'_> {
    fn run(mut self, operations: &[Operation]) -> TestCaseResult {
        for (step, operation) in operations.iter().enumerate() {
            self.apply(operation, step)?;
        }
        self.reopen(false)
    }

    fn apply(&mut self, operation: &Operation, step: usize) -> TestCaseResult {
        let bytes = |len| (0..len).map(|at: usize| (at * (2 * step + 1) + step) as u8).collect();
        match *operation {
            Operation::Put { ref key, len } => self.put(self.key(key), bytes(len))?,
            Operation::PutRun { ref key, count, len } => {
                let stem = &self.key(key)[..];
                for number in 0..count {
                    let key = [&stem[..stem.len().min(100)], &number.to_be_bytes()].concat();
                    self.put(key, bytes(len))?;
                }
            }
            Operation::Patch { ref key, offset, len } => {
                self.patch(&self.key(key), offset, &bytes(len))?;
            }
            Operation::Delete(ref key) => self.delete(&self.key(key))?,
            Operation::DeleteRun { ref key, count } => {
                let run = self.live.range(self.key(key)..).take(count).map(|(key, _)| key.clone());
                run.collect::<Vec<_>>().iter().try_for_each(|key| self.delete(key))?;
            }
            Operation::Get(ref key) => self.compare_value(&self.key(key))?,
            Operation::Scan { ref low, ref high, direction, limit } => {
                let [low, high] = [low, high].map(|bound| bound.as_ref().map(|key| self.key(key)));
                let [low, high] = [&low, &high].map(|bound| bound.as_ref().map(Vec::as_slice));
                self.compare_scan(KeyRange { low, high }, direction, limit)?;
            }
            Operation::Commit => self.commit()?,
            Operation::Rollback if self.spec.capabilities.transactions => {
                self.engine().rollback()?;
                self.live = self.committed.clone();
            }
            Operation::Rollback => {}
            Operation::Sync => self.sync()?,
            Operation::Reopen { closed } => self.reopen(closed)?,
        }
        Ok(())
    }

    fn engine(&mut self) -> &mut dyn Engine {
        self.engine.as_deref_mut().expect("the engine is open")
    }

    fn key(&self, key: &Key) -> Vec<u8> {
        match key {
            Key::New { shared, tail } => [&vec![b'k'; *shared], &tail[..]].concat(),
            Key::Existing(index) => {
                let position = index.index(self.live.len().max(1));
                self.live.keys().nth(position).cloned().unwrap_or_default()
            }
        }
    }

    fn put(&mut self, key: Vec<u8>, value: Vec<u8>) -> TestCaseResult {
        self.engine().put(&key, &value)?;
        self.live.insert(key, value);
        Ok(())
    }

    fn delete(&mut self, key: &[u8]) -> TestCaseResult {
        prop_assert_eq!(self.engine().delete(key)?, self.live.remove(key).is_some());
        Ok(())
    }

    fn patch(&mut self, key: &[u8], offset: usize, bytes: &[u8]) -> TestCaseResult {
        let outcome = self.engine().patch(key, offset, bytes);
        match self.live.get_mut(key).map(|value| value.get_mut(offset..offset + bytes.len())) {
            None => prop_assert!(!outcome?),
            Some(None) => prop_assert!(matches!(outcome, Err(Error::Invalid(_))), "{outcome:?}"),
            Some(Some(part)) => {
                prop_assert!(outcome?);
                part.copy_from_slice(bytes);
            }
        }
        Ok(())
    }

    fn commit(&mut self) -> TestCaseResult {
        self.engine().commit()?;
        self.committed = self.live.clone();
        Ok(())
    }

    fn sync(&mut self) -> TestCaseResult {
        self.commit()?;
        Ok(self.engine().sync()?)
    }

    fn reopen(&mut self, closed: bool) -> TestCaseResult {
        self.sync()?;
        self.compare_all()?;
        if closed {
            self.engine().close()?;
        } else if self.spec.capabilities.transactions {
            self.engine().put(b"never committed", b"lost")?;
        }
        let accesses = [Access::ReadOnly, Access::ReadWrite];
        for &access in &accesses[usize::from(!self.spec.capabilities.read_only)..] {
            self.engine = None;
            self.engine = Some((self.spec.open)(&(self.open)(access)?, self.config)?);
            self.compare_all()?;
        }
        Ok(())
    }

    fn compare_all(&mut self) -> TestCaseResult {
        if self.spec.capabilities.checks {
            self.engine().check()?;
        }
        self.compare_scan(KeyRange::ALL, Direction::Forward, usize::MAX)?;
        let keys: Vec<_> = self.live.keys().cloned().collect();
        keys.iter().try_for_each(|key| self.compare_value(key))
    }

    fn compare_value(&mut self, key: &[u8]) -> TestCaseResult {
        let mut value = b"left over".to_vec();
        let found = self.engine().get(key, &mut value)?.then_some(&value);
        prop_assert!(found == self.live.get(key), "wrong value for {}", key.escape_ascii());
        Ok(())
    }

    fn compare_scan(
        &mut self,
        range: KeyRange,
        direction: Direction,
        limit: usize,
    ) -> TestCaseResult {
        if !self.spec.capabilities.scans {
            return Ok(());
        }
        let mut seen = Vec::new();
        self.engine().scan(range, direction, &mut |key, value| {
            seen.push((key.to_vec(), value.to_vec()));
            if seen.len() < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        let mut expected: Vec<_> =
            self.live.iter().filter(|(key, _)| range.contains(key)).collect();
        if direction == Direction::Backward {
            expected.reverse();
        }
        expected.truncate(limit);
        let is_right = seen.iter().map(|(key, value)| (key, value)).eq(expected);
        prop_assert!(is_right, "wrong {direction:?} scan of {range:?}");
        Ok(())
    }
}
