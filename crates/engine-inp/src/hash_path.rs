//! A volatile shortcut from key to record.
//!
//! It is a cache of the tree, so it needs no recovery and no format: readers fill it, the writer
//! keeps it true, and whatever it lacks the tree still has. A bucket is one line of eight slots,
//! each a record's pointer under a tag of hash bits.

use nvstore_emulator::{LINE, Storage, Words};
use nvstore_engine_core::checksum;
use nvstore_nvm_alloc::Ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const SLOTS: usize = LINE / size_of::<u64>();
const TAG: u64 = !Ptr::TABLE_MASK;

/// Half of the slots at most are in use, so that fewer than one key in a hundred finds no room.
const RECORDS_PER_BUCKET: u64 = 4;

/// Each doubling takes its extra index bit from the tags, and reads no record. After this many
/// the tags would be too weak, and the table starts again empty.
const DOUBLINGS: u32 = 6;

/// It also starts again when it outgrows this, which loses few keys and puts the next loss far off.
const SMALL_INDEX_BITS: u32 = 14;

/// The table is made after one use for this many buckets, when the descents have cost about as
/// much as zeroing it will. A process that reads a few keys never makes it.
const BUCKETS_PER_COLD_USE: u64 = 8;

const BUCKETS_AHEAD: usize = 16;

#[derive(Debug, Clone, Copy)]
pub struct KeyHash(u64);

impl KeyHash {
    #[inline]
    pub fn of(key: &[u8]) -> Self {
        Self(checksum(key, 0))
    }
}

pub struct HashPath {
    /// `None` inside if there was no memory for it.
    buckets: OnceLock<Option<Buckets>>,
    cold_uses: AtomicU64,
    index_bits: u32,
    max_index_bits: u32,
    storage: Storage,
}

struct Buckets {
    words: Words,
    /// How many of a hash's top bits choose the bucket.
    index_bits: u32,
    /// How many of them come before the tag.
    tag_depth: u32,
}

impl HashPath {
    /// A path for about `records` that never takes more than `memory` bytes, growth included.
    pub fn new(storage: &Storage, records: u64, memory: u64) -> Self {
        let max_index_bits = (memory / 3 * 2 / LINE as u64).max(2).ilog2();
        Self {
            buckets: OnceLock::new(),
            cold_uses: AtomicU64::new(0),
            index_bits: index_bits_for(records).min(max_index_bits),
            max_index_bits,
            storage: storage.clone(),
        }
    }

    /// The record that may have this key. Only its key can say.
    #[inline(always)]
    pub fn candidate(&self, hash: KeyHash) -> Option<Ptr> {
        let buckets = self.buckets.get()?.as_ref()?;
        let (first, tag) = buckets.place(hash);
        // No early exit: the slot's position cannot be predicted.
        let slots = buckets.words.load::<SLOTS>(first).into_iter();
        let found = slots.fold(0, |found, slot| if is_tagged(slot, tag) { slot } else { found });
        (found != 0).then(|| Ptr::from_bits(found & !TAG))
    }

    /// Hints that this key's bucket will be used soon.
    #[inline]
    pub fn prefetch(&self, hash: KeyHash) {
        if let Some(Some(buckets)) = self.buckets.get() {
            buckets.words.prefetch(buckets.place(hash).0);
        }
    }

    /// Notes the record that has this key, or that none has.
    #[inline]
    pub fn set(&self, hash: KeyHash, record: Option<Ptr>) {
        let Some(buckets) = self.warm() else { return };
        let (first, tag) = buckets.place(hash);
        let (slots, mut place) = (buckets.words.load::<SLOTS>(first), hash.0 as usize % SLOTS);
        if slots.iter().any(|&slot| is_tagged(slot, tag)) {
            place = buckets.clear(first, tag);
        } else {
            (0..SLOTS).for_each(|at| place = if slots[at] == 0 { at } else { place });
        }
        if let Some(record) = record {
            buckets.words.store(first + place, tag | record.to_bits());
        }
    }

    /// Notes new records, each of whose buckets is fetched while those before it are written.
    #[inline]
    pub fn set_all(&self, records: &[(KeyHash, Ptr)]) {
        for (index, &(hash, record)) in records.iter().enumerate() {
            records.get(index + BUCKETS_AHEAD).inspect(|&&(later, _)| self.prefetch(later));
            self.set(hash, Some(record));
        }
    }

    /// Grows, if `records` have outgrown the table.
    #[inline]
    pub fn fit(&mut self, records: u64) {
        if records > RECORDS_PER_BUCKET << self.index_bits && self.index_bits < self.max_index_bits
        {
            self.grow(index_bits_for(records).min(self.max_index_bits));
        }
    }

    pub fn bytes(&self) -> u64 {
        self.buckets.get().and_then(Option::as_ref).map_or(0, |_| (LINE as u64) << self.index_bits)
    }

    #[inline]
    fn warm(&self) -> Option<&Buckets> {
        let warm_up = (1 << self.index_bits) / BUCKETS_PER_COLD_USE;
        if self.buckets.get().is_none() && self.cold_uses.fetch_add(1, Relaxed) < warm_up {
            return None;
        }
        self.buckets.get_or_init(|| self.empty(self.index_bits)).as_ref()
    }

    fn empty(&self, tag_depth: u32) -> Option<Buckets> {
        let words = self.storage.volatile_words(SLOTS << self.index_bits).ok()?;
        Some(Buckets { words, index_bits: self.index_bits, tag_depth })
    }

    #[cold]
    fn grow(&mut self, index_bits: u32) {
        self.index_bits = index_bits;
        let Some(Some(old)) = self.buckets.take() else { return };
        let was_small = (old.index_bits..index_bits).contains(&SMALL_INDEX_BITS);
        if was_small || index_bits - old.tag_depth > DOUBLINGS {
            self.buckets = OnceLock::from(self.empty(index_bits));
            return;
        }
        let Some(new) = self.empty(old.tag_depth) else { return };
        let (taken, more) = (old.index_bits - old.tag_depth, index_bits - old.index_bits);
        for bucket in 0..1 << old.index_bits {
            let mut used = [0u8; 1 << DOUBLINGS];
            for slot in
                old.words.load::<SLOTS>(bucket * SLOTS).into_iter().filter(|&slot| slot != 0)
            {
                let part = (slot << taken >> (u64::BITS - more)) as usize;
                new.words.store((bucket << more | part) * SLOTS + usize::from(used[part]), slot);
                used[part] += 1;
            }
        }
        self.buckets = OnceLock::from(Some(new));
    }
}

impl Buckets {
    /// The first word of a hash's bucket, and its tag.
    #[inline]
    fn place(&self, KeyHash(hash): KeyHash) -> (usize, u64) {
        let bucket = (hash >> (u64::BITS - self.index_bits)) as usize;
        (bucket * SLOTS, hash << self.tag_depth & TAG)
    }

    /// Empties the slots of a bucket that have this tag, and returns one. Racing readers may each
    /// have added a key.
    #[inline(never)]
    fn clear(&self, first: usize, tag: u64) -> usize {
        let slots = (0..).zip(self.words.load::<SLOTS>(first));
        let stale = slots.filter(|&(_, slot)| is_tagged(slot, tag)).map(|(at, _)| at);
        stale.inspect(|at| self.words.store(first + at, 0)).max().unwrap_or(0)
    }
}

#[inline]
fn is_tagged(slot: u64, tag: u64) -> bool {
    slot & TAG == tag
}

fn index_bits_for(records: u64) -> u32 {
    records.div_ceil(RECORDS_PER_BUCKET).max(256).next_power_of_two().ilog2()
}

#[cfg(test)]
mod tests {
    use super::*;
    use nvstore_emulator::sim::{Image, Sim};
    use nvstore_emulator::{Access, Medium};

    fn hash(number: u64) -> KeyHash {
        KeyHash::of(&number.to_le_bytes())
    }

    fn count_kept(path: &HashPath, records: u64) -> u64 {
        let is_kept = |&number: &u64| path.candidate(hash(number)) == Some(Ptr::from_bits(number));
        (1..=records).filter(is_kept).count() as u64
    }

    fn filled(records: u64, memory: u64) -> (HashPath, u64) {
        let storage = Sim::new(Medium::Tmpfs, Image::new()).storage(Access::ReadWrite);
        let mut path = HashPath::new(&storage, 0, memory);
        for number in 1..=records {
            path.fit(number);
            path.set(hash(number), Some(Ptr::from_bits(number)));
        }
        let kept = count_kept(&path, records);
        (path, kept)
    }

    #[test]
    fn doubling_keeps_nearly_every_key_in_32_bytes_each() {
        let (path, kept) = filled(40_000, u64::MAX);
        assert!(kept > 39_000, "{kept}");
        assert!(path.bytes() <= 32 * 40_000);
    }

    #[test]
    fn several_doublings_at_once_keep_every_key() {
        let (mut path, kept) = filled(1000, u64::MAX);
        path.fit(30_000);
        assert_eq!(path.bytes(), 8192 * LINE as u64);
        assert!(kept > 900 && count_kept(&path, 1000) == kept);
    }

    #[test]
    fn the_memory_budget_holds() {
        let (path, kept) = filled(40_000, 100_000);
        assert_eq!(path.bytes(), 65_536);
        assert!(kept > 8000, "{kept}");
    }
}
