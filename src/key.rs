//! Keys as engines see them: a table's number, then the user's key.

use crate::{Error, Result};
use nvstore_engine_core::{Direction, KeyRange, Scratch};
use std::ops::{Bound, RangeBounds};

/// The longest key, in bytes.
///
/// ```
/// # let dir = tempfile::tempdir().unwrap();
/// # let db = nvstore::Db::open(dir.path())?;
/// assert!(db.put([0; nvstore::MAX_KEY], "fits").is_ok());
/// assert!(db.put([0; nvstore::MAX_KEY + 1], "does not").is_err());
/// # Ok::<(), nvstore::Error>(())
/// ```
pub const MAX_KEY: usize = 4096;

/// The longest value, in bytes: 256 MiB.
///
/// ```
/// # let dir = tempfile::tempdir().unwrap();
/// # let db = nvstore::Db::open(dir.path())?;
/// let refusal = db.put("key", vec![0; nvstore::MAX_VALUE + 1]);
/// assert!(matches!(refusal, Err(nvstore::Error::TooLarge { .. })));
/// # Ok::<(), nvstore::Error>(())
/// ```
pub const MAX_VALUE: usize = nvstore_engine_core::MAX_VALUE;

/// Keys up to this long, with their prefix, need no allocation.
const INLINE: usize = 64;

/// A number from this byte on follows it as four more.
const WIDE: u8 = 0xF0;

/// Holds the number of the last table that was made.
pub const LAST_TABLE_KEY: &[u8] = &[0xFD];

/// In each partition, marks the last commit that spanned several. No key is greater.
pub const MARK_KEY: &[u8] = &[0xFF];

/// A table's number, in an encoding that keeps numbers in order and is no prefix of another.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TableId {
    bytes: [u8; 5],
    len: u8,
}

impl TableId {
    pub const DEFAULT: Self = Self::new(0);

    /// Maps each table's name to its number.
    pub const CATALOG: Self = Self { bytes: [0xFE, 0, 0, 0, 0], len: 1 };

    pub const fn new(number: u32) -> Self {
        let [a, b, c, d] = number.to_be_bytes();
        match number < WIDE as u32 {
            true => Self { bytes: [d, 0, 0, 0, 0], len: 1 },
            false => Self { bytes: [WIDE, a, b, c, d], len: 5 },
        }
    }

    #[inline]
    pub fn prefix(&self) -> &[u8] {
        &self.bytes[..self.len.into()]
    }

    /// Lends `work` the engine's key for a user's key in this table.
    #[inline(always)]
    pub fn with_key<T>(&self, key: &[u8], work: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
        let (start, len) = (usize::from(self.len), usize::from(self.len) + key.len());
        let (mut inline, long);
        work(if len <= INLINE {
            inline = [0; INLINE];
            inline[..self.bytes.len()].copy_from_slice(&self.bytes);
            inline[start..len].copy_from_slice(key);
            &inline[..len]
        } else {
            long = self.long_key(key)?;
            &long
        })
    }

    fn long_key(&self, key: &[u8]) -> Result<Scratch> {
        if key.len() > MAX_KEY {
            let (size, limit) = (key.len() as u64, MAX_KEY as u64);
            return Err(Error::TooLarge { what: "a key", size, limit });
        }
        let mut bytes = Scratch::default();
        [self.prefix(), key].into_iter().for_each(|part| bytes.extend_from_slice(part));
        Ok(bytes)
    }

    /// The engine's keys for a range of this table.
    pub fn span<K: AsRef<[u8]>>(&self, range: impl RangeBounds<K>) -> Span {
        let whole = Span::with_prefix(self.prefix().to_vec());
        let inside = |bound: Bound<&K>, otherwise| match bound {
            Bound::Unbounded => otherwise,
            _ => bound.map(|key| [self.prefix(), key.as_ref()].concat()),
        };
        Span {
            low: inside(range.start_bound(), whole.low),
            high: inside(range.end_bound(), whole.high),
        }
    }

    /// The engine's keys for those of this table that start with `prefix`.
    pub fn span_with_prefix(&self, prefix: &[u8]) -> Span {
        Span::with_prefix([self.prefix(), prefix].concat())
    }
}

/// A range of engine keys that owns its bounds.
#[derive(Debug, Clone)]
pub struct Span {
    pub low: Bound<Vec<u8>>,
    pub high: Bound<Vec<u8>>,
}

impl Span {
    fn with_prefix(prefix: Vec<u8>) -> Self {
        let last = prefix.iter().rposition(|&byte| byte != u8::MAX);
        let next = last.map(|last| [&prefix[..last], &[prefix[last] + 1]].concat());
        Self { high: next.map_or(Bound::Unbounded, Bound::Excluded), low: Bound::Included(prefix) }
    }

    /// The bound at which a scan in this direction begins.
    pub fn start_mut(&mut self, direction: Direction) -> &mut Bound<Vec<u8>> {
        match direction {
            Direction::Forward => &mut self.low,
            Direction::Backward => &mut self.high,
        }
    }

    pub fn range(&self) -> KeyRange<'_> {
        let [low, high] = [&self.low, &self.high].map(|bound| bound.as_ref().map(Vec::as_slice));
        KeyRange { low, high }
    }
}
