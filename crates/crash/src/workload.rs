//! Seeded operations over a small set of keys.

use rand::{Rng, RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use std::collections::VecDeque;
use std::fmt;
use std::sync::LazyLock;

/// Few enough that a store is recovered and compared in microseconds; enough for three levels of
/// tiny nodes.
pub const KEYS: usize = 128;

/// Transactions in each phase of a workload.
const PHASE: usize = 14;

/// A key, by its place in byte order.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Key(pub usize);

impl Key {
    pub fn all() -> impl Iterator<Item = Self> {
        (0..KEYS).map(Self)
    }

    pub fn bytes(self) -> &'static [u8] {
        static ALL: LazyLock<Vec<String>> = LazyLock::new(|| {
            let name = |number| match number {
                0 => String::new(),
                1..100 => format!("k{number:03}"),
                100..127 => format!("long/{}/{number}", "shared-".repeat(6)),
                _ => "z".repeat(600),
            };
            (0..KEYS).map(name).collect()
        });
        ALL[self.0].as_bytes()
    }
}

/// Bytes that no other write has, made when needed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Data {
    pub len: usize,
    pub seed: u64,
}

impl Data {
    pub fn bytes(self) -> Vec<u8> {
        let mut bytes = vec![0; self.len];
        Xoshiro256PlusPlus::seed_from_u64(self.seed).fill_bytes(&mut bytes);
        bytes
    }
}

/// One call on an engine.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Op {
    Put(Key, Data),
    Patch(Key, usize, Data),
    Delete(Key),
    /// Commits without a sync.
    Commit,
    Rollback,
    /// Commits and syncs.
    Sync,
    /// Commits, closes and opens again.
    Reopen,
}

impl Op {
    pub fn is_write(self) -> bool {
        self.key().is_some()
    }

    pub fn key(self) -> Option<Key> {
        match self {
            Self::Put(key, _) | Self::Patch(key, ..) | Self::Delete(key) => Some(key),
            _ => None,
        }
    }
}

impl fmt::Display for Op {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Put(key, data) => write!(out, "put {key}, {} bytes", data.len),
            Self::Patch(key, at, data) => write!(out, "patch {key}, {} bytes at {at}", data.len),
            Self::Delete(key) => write!(out, "delete {key}"),
            Self::Commit => out.write_str("commit"),
            Self::Rollback => out.write_str("roll back"),
            Self::Sync => out.write_str("commit and sync"),
            Self::Reopen => out.write_str("commit, close and reopen"),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.bytes() {
            short if short.len() <= 8 => write!(out, "\"{}\"", short.escape_ascii()),
            long => write!(out, "key {} ({} bytes)", self.0, long.len()),
        }
    }
}

/// An endless stream of transactions. The store fills, churns and empties by turns.
pub struct Workload {
    random: Xoshiro256PlusPlus,
    ready: VecDeque<Op>,
    /// The length that each key probably has, so that most patches fit.
    lens: [Option<usize>; KEYS],
    transactions: usize,
    last_run: Key,
}

impl Workload {
    pub fn new(seed: u64) -> Self {
        let random = Xoshiro256PlusPlus::seed_from_u64(seed);
        Self {
            random,
            ready: VecDeque::new(),
            lens: [None; KEYS],
            transactions: 0,
            last_run: Key(0),
        }
    }

    /// About `count` operations that end in a clean close.
    pub fn episode(seed: u64, count: usize) -> Vec<Op> {
        Self::new(seed).take(count.saturating_sub(1)).chain([Op::Reopen]).collect()
    }

    fn plan_transaction(&mut self) {
        self.transactions += 1;
        let delete_share = [5, 15, 15, 80][self.transactions / PHASE % 4];
        // Each phase that fills or empties has a run of neighbours, to split and merge nodes.
        let is_run = [PHASE / 2, 3 * PHASE + 2].contains(&(self.transactions % (4 * PHASE)))
            || self.random.random_ratio(1, 40);
        let writes = match self.random.random_range(0..100) {
            _ if is_run => self.random.random_range(25..80),
            0..70 => 1,
            _ => self.random.random_range(2..6),
        };
        if is_run && delete_share < 50 {
            self.last_run = self.pick_key();
        }
        for index in 0..writes {
            let key = if is_run { Key((self.last_run.0 + index) % KEYS) } else { self.pick_key() };
            let write = self.plan_write(key, delete_share);
            self.ready.push_back(write);
        }
        self.ready.push_back(match self.random.random_range(0..100) {
            0..78 => Op::Sync,
            78..91 => Op::Commit,
            91..98 => Op::Rollback,
            _ => Op::Reopen,
        });
    }

    /// Half of the picks fall on a few keys, so that consecutive commits meet.
    fn pick_key(&mut self) -> Key {
        let among = if self.random.random_bool(0.5) { 6 } else { KEYS };
        Key(self.random.random_range(0..among))
    }

    fn plan_write(&mut self, key: Key, delete_share: u32) -> Op {
        let (roll, seed) = (self.random.random_range(0..100), self.random.next_u64());
        let len = match self.lens[key.0] {
            Some(_) if roll < delete_share => {
                self.lens[key.0] = None;
                return Op::Delete(key);
            }
            Some(len @ 1..) if roll % 3 == 0 => {
                let offset = self.random.random_range(0..len);
                let len = self.random.random_range(1..=len - offset);
                return Op::Patch(key, offset, Data { len, seed });
            }
            Some(len) if roll % 3 == 1 => len,
            _ => match self.random.random_range(0..100) {
                0..3 => 0,
                3..88 => self.random.random_range(1..140),
                88..98 => self.random.random_range(140..700),
                _ => self.random.random_range(1200..5000),
            },
        };
        self.lens[key.0] = Some(len);
        Op::Put(key, Data { len, seed })
    }
}

impl Iterator for Workload {
    type Item = Op;

    fn next(&mut self) -> Option<Op> {
        if self.ready.is_empty() {
            self.plan_transaction();
        }
        self.ready.pop_front()
    }
}
