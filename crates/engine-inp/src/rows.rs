//! Guesses where a record lies, so that it is fetched together with its bucket and not after it.
//!
//! Keys that count upward, with records of one size, are laid out in order. A *row* is the 256 keys
//! that differ in their last byte alone. One word says where its first record would be, so the
//! table stays in the cache. A guess is only ever prefetched: a wrong one costs time, nothing else.

use nvstore_emulator::{Storage, Words};
use nvstore_engine_core::checksum;
use nvstore_nvm_alloc::{Pool, Ptr};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// A word is the pointer, this flag once two records have agreed on it, and a tag.
const CONFIRMED: u64 = 1 << 47;
const TAG_SHIFT: u32 = 51;
const TAG: u64 = u64::MAX << TAG_SHIFT;

const _: () = assert!((CONFIRMED | TAG) & Ptr::TABLE_MASK == 0);

/// The tag holds the bits of a row's number that follow those of the smallest index.
const FEWEST_WORDS: u64 = 256;
const MOST_WORDS: u64 = 128 << 10;

const RECORDS_PER_WORD: u64 = 128;

/// So that the words take a thirtieth of the memory budget at most.
const MEMORY_PER_WORD: u64 = 512;

/// The buckets of fewer records are in the cache themselves.
const FEWEST_RECORDS: u64 = 100_000;

pub struct Rows {
    /// `None` inside if there was no memory for them.
    words: OnceLock<Option<Words>>,
    is_any_confirmed: AtomicBool,
    records: u64,
    most_words: u64,
    storage: Storage,
}

/// A key's row, and its place in it.
#[derive(Clone, Copy)]
struct Seat {
    row: u64,
    place: u8,
}

impl Seat {
    /// Rows that follow each other have numbers that do, and so share no word.
    #[inline]
    fn of(key: &[u8]) -> Option<Self> {
        let (start, &[high, low, place]) = key.split_last_chunk()?;
        let row = checksum(start, 0).wrapping_add(u16::from_be_bytes([high, low]).into());
        Some(Self { row, place })
    }

    #[inline]
    fn tag(self) -> u64 {
        (self.row / FEWEST_WORDS) << TAG_SHIFT
    }

    #[inline]
    fn index(self, words: &Words) -> usize {
        self.row as usize & (words.count() - 1)
    }

    #[inline]
    fn word(self, words: &Words) -> u64 {
        words.load::<1>(self.index(words))[0]
    }
}

impl Rows {
    pub fn new(storage: &Storage, records: u64, memory: u64) -> Self {
        let most_words = (memory / MEMORY_PER_WORD).clamp(FEWEST_WORDS, MOST_WORDS);
        let (words, is_any_confirmed) = Default::default();
        Self { words, is_any_confirmed, records, most_words, storage: storage.clone() }
    }

    /// Starts to fetch the key's record, if its row is known.
    #[inline(always)]
    pub fn prefetch(&self, pool: &Pool, key: &[u8]) {
        if self.is_any_confirmed.load(Relaxed) && self.records >= FEWEST_RECORDS {
            self.guess(pool, key).into_iter().for_each(|record| pool.prefetch(record));
        }
    }

    #[inline]
    fn guess(&self, pool: &Pool, key: &[u8]) -> Option<Ptr> {
        let seat = Seat::of(key)?;
        let word = seat.word(self.words()?);
        let first = Ptr::from_bits(word & Ptr::TABLE_MASK);
        (word & !Ptr::TABLE_MASK == seat.tag() | CONFIRMED)
            .then(|| pool.neighbour(first, seat.place.into()))?
    }

    /// Learns from a new key, one of `records`. If the two ends of a row agree, so do the rest.
    #[inline]
    pub fn note_new(&mut self, pool: &Pool, key: &[u8], record: Ptr, records: u64) {
        if let Some(0 | u8::MAX) = key.last().copied() {
            self.fit(records);
            self.learn(pool, key, record);
        }
    }

    /// Learns from a record that a reader has found.
    #[inline]
    pub fn note_found(&self, pool: &Pool, key: &[u8], record: Ptr) {
        if self.records >= FEWEST_RECORDS {
            self.learn(pool, key, record);
        }
    }

    /// Gives up the row of a key whose record has moved.
    #[inline]
    pub fn forget(&self, key: &[u8]) {
        if self.is_any_confirmed.load(Relaxed)
            && let Some((seat, words)) = Seat::of(key).zip(self.words())
            && seat.word(words) & TAG == seat.tag()
        {
            words.store(seat.index(words), 0);
        }
    }

    pub fn bytes(&self) -> u64 {
        self.words().map_or(0, |words| (words.count() * size_of::<u64>()) as u64)
    }

    #[inline]
    fn words(&self) -> Option<&Words> {
        self.words.get()?.as_ref()
    }

    fn learn(&self, pool: &Pool, key: &[u8], record: Ptr) {
        let Some(seat) = Seat::of(key) else { return };
        let Some(first) = pool.neighbour(record, -i16::from(seat.place)) else { return };
        let Some(words) = self.words.get_or_init(|| self.empty()) else { return };
        let (old, new) = (seat.word(words), seat.tag() | first.to_bits());
        if old == new {
            words.store(seat.index(words), new | CONFIRMED);
            if !self.is_any_confirmed.load(Relaxed) {
                self.is_any_confirmed.store(true, Relaxed);
            }
        } else if old & CONFIRMED == 0 {
            words.store(seat.index(words), new);
        }
    }

    fn fit(&mut self, records: u64) {
        self.records = records;
        let Some(old) = self.words().filter(|old| old.count() < self.wanted_words()) else {
            return;
        };
        let Some(new) = self.empty() else { return };
        for index in 0..old.count() {
            let [word] = old.load(index);
            let row = (word >> TAG_SHIFT) * FEWEST_WORDS + index as u64 % FEWEST_WORDS;
            if word != 0 {
                new.store(Seat { row, place: 0 }.index(&new), word);
            }
        }
        self.words = OnceLock::from(Some(new));
    }

    fn wanted_words(&self) -> usize {
        (self.records / RECORDS_PER_WORD).clamp(FEWEST_WORDS, self.most_words).next_power_of_two()
            as usize
    }

    fn empty(&self) -> Option<Words> {
        self.storage.volatile_words(self.wanted_words()).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use nvstore_emulator::sim::{Image, Sim};
    use nvstore_emulator::{Access, Medium};
    use nvstore_engine_core::Record;

    const RECORDS: u64 = 120_000;

    /// How many guesses are right and wrong after a load, and after reads that start with no rows.
    fn guesses(key_of: fn(u64) -> u64, len_of: fn(u64) -> u64) -> [(u64, u64); 2] {
        let storage = Sim::new(Medium::Tmpfs, Image::new()).storage(Access::ReadWrite);
        let mut pool = Pool::volatile(&storage, 64 << 10).unwrap();
        let rows = |records| Rows::new(&storage, records, u64::MAX);
        let (mut loaded, read, mut all) = (rows(0), rows(RECORDS), Vec::new());
        for number in 0..RECORDS {
            let (key, value) = (key_of(number).to_be_bytes(), vec![0; len_of(number) as usize]);
            let record = Record::new(&key, &value).store(&mut pool).unwrap();
            loaded.note_new(&pool, &key, record, number + 1);
            all.push((key, record));
        }
        all.iter().step_by(50).for_each(|(key, record)| read.note_found(&pool, key, *record));
        [loaded, read].map(|rows| {
            let guesses = all.iter().filter_map(|(key, at)| Some(rows.guess(&pool, key)? == *at));
            guesses
                .fold((0, 0), |(right, wrong), is| (right + u64::from(is), wrong + u64::from(!is)))
        })
    }

    #[test]
    fn counting_keys_with_records_of_one_size_are_guessed_and_others_are_not() {
        for (right, wrong) in guesses(|number| number + 77, |_| 100) {
            assert!(right > RECORDS * 99 / 100 && wrong == 0, "{right} right, {wrong} wrong");
        }
        let mixed = |number: u64| checksum(&number.to_le_bytes(), 0);
        let varied = |number: u64| checksum(&number.to_le_bytes(), 0) % 200;
        let others = [
            guesses(mixed, |_| 100),
            guesses(|number| 3 * number, |_| 100),
            guesses(|number| number, varied),
        ];
        assert!(others.as_flattened().iter().all(|&(_, wrong)| wrong < RECORDS / 50), "{others:?}");
    }
}
