//! A blocked Bloom filter: all of a key's bits are in one cache line, so a probe touches one.
//!
//! A filter is any run of whole lines. Its owner finds the line with [`KeyHash::line_offset`], so
//! the filter can live in a file, a cache or several blocks of a pool.

use nvstore_emulator::LINE;
use nvstore_engine_core::checksum;

/// With [`PROBES`], this gives about one false positive in a hundred.
const BITS_PER_KEY: usize = 10;
const PROBES: u32 = 7;
const BITS_PER_LINE: usize = LINE * 8;

/// Bytes in a filter for this many keys: one or more whole lines.
pub fn filter_len(keys: usize) -> usize {
    (keys * BITS_PER_KEY).div_ceil(BITS_PER_LINE).max(1) * LINE
}

/// A key's hash, computed once for all the filters that a lookup asks.
#[derive(Debug, Clone, Copy)]
pub struct KeyHash(u64);

impl KeyHash {
    #[inline]
    pub fn of(key: &[u8]) -> Self {
        Self(checksum(key, 0))
    }

    /// Where the key's line starts in a filter of `filter_len` bytes.
    #[inline]
    pub fn line_offset(self, filter_len: usize) -> usize {
        ((u128::from(self.0) * (filter_len / LINE) as u128) >> 64) as usize * LINE
    }

    /// Adds the key to a filter, or to its own line of one.
    #[inline]
    pub fn insert(self, filter: &mut [u8]) {
        let start = self.line_offset(filter.len());
        self.bits().for_each(|bit| filter[start + bit / 8] |= 1 << (bit % 8));
    }

    /// Whether the key may be in a filter, given all of it or the key's own line.
    #[inline]
    pub fn may_be_in(self, filter: &[u8]) -> bool {
        let line = filter[self.line_offset(filter.len())..].first_chunk::<LINE>();
        line.is_none_or(|line| self.bits().all(|bit| line[bit / 8] & 1 << (bit % 8) != 0))
    }

    #[inline]
    fn bits(self) -> impl Iterator<Item = usize> {
        // The high bits chose the line, so those within it come from a remix.
        let mixed = (self.0 ^ self.0 >> 32).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        (0..PROBES)
            .map(move |n| (mixed >> (1 + n * BITS_PER_LINE.ilog2())) as usize % BITS_PER_LINE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_every_key_and_few_others() {
        let hash = |key: u32| KeyHash::of(&key.to_be_bytes());
        let mut filter = vec![0; filter_len(10_000)];
        (0..10_000).for_each(|key| hash(key).insert(&mut filter));
        let line = |key| &filter[hash(key).line_offset(filter.len())..][..LINE];
        assert!((0..10_000).all(|key| hash(key).may_be_in(line(key))));
        let false_positives = (10_000..110_000).filter(|&key| hash(key).may_be_in(&filter)).count();
        assert!(false_positives < 1_300, "{false_positives} in 100,000");
    }
}
