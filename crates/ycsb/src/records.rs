//! Derives keys and values, so that nobody has to hold a copy of the data.
//!
//! A field is a fixed block of noise with one 64-bit stamp added to each word. That costs about
//! as much as a copy, and leaves no repeat for a compressor to find. The stamp is a hash of the
//! record and field plus an odd multiple of the version, so the next version of a field always
//! differs, even in its first byte.

use crate::distribution::{LengthPicker, scramble};
use crate::{KeyFormat, KeyOrder, Schema};

/// A record's number among those of all partitions.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RecordId(pub u32);

/// How often a field has been written since its insertion. It wraps.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Version(u16);

impl Version {
    pub(crate) fn next(self) -> Self {
        Self(self.0.wrapping_add(1))
    }

    /// Where a writer that does not know the fields' versions starts.
    pub(crate) fn scattered(writer: u64) -> Self {
        Self(mix(writer) as u16)
    }
}

/// 2^64 divided by the golden ratio. Its multiples spread evenly and have no short period.
pub(crate) const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;

const GOLDEN_INVERSE: u16 = 0x733d;
const _: () = assert!(GOLDEN_INVERSE.wrapping_mul(GOLDEN as u16) == 1);

#[inline]
fn mix(number: u64) -> u64 {
    let fold = |number: u64| {
        let product = u128::from(number) * u128::from(GOLDEN);
        product as u64 ^ (product >> 64) as u64
    };
    fold(fold(number ^ GOLDEN))
}

impl Schema {
    /// Replaces `key` with that of a record.
    #[inline]
    pub fn key(&self, record: RecordId, key: &mut Vec<u8>) {
        let number = match self.key_order {
            KeyOrder::Ordered => record.0.into(),
            KeyOrder::Hashed => scramble(record.0.into()),
        };
        key.clear();
        match self.key_format {
            KeyFormat::Binary => key.extend_from_slice(&number.to_be_bytes()),
            KeyFormat::User { zero_padding } => {
                let mut buffer = itoa::Buffer::new();
                let digits = buffer.format(number).as_bytes();
                key.extend_from_slice(b"user");
                key.resize(
                    key.len() + usize::from(zero_padding).saturating_sub(digits.len()),
                    b'0',
                );
                key.extend_from_slice(digits);
            }
        }
    }
}

/// Makes the values of one schema.
#[derive(Debug, Clone)]
pub(crate) struct Values {
    fields: u16,
    lengths: LengthPicker,
    noise: Vec<u64>,
    /// Room for the longest value, and for the last word of a field to overhang it.
    buffer: Vec<u8>,
}

impl Values {
    pub fn new(schema: &Schema) -> Self {
        Self::with_lengths(schema.fields, LengthPicker::new(schema.field_lengths))
    }

    pub fn with_lengths(fields: u16, lengths: LengthPicker) -> Self {
        let longest = lengths.longest() as usize;
        Self {
            fields,
            lengths,
            noise: (0..longest.div_ceil(8) as u64).map(|word| mix(!word)).collect(),
            buffer: vec![0; usize::from(fields) * longest + 8],
        }
    }

    /// Whether each field of `value` is some version of that field of the record.
    pub fn could_be(&mut self, record: RecordId, mut value: &[u8]) -> bool {
        (0..self.fields).map(|field| field as u8).all(|field| {
            let Some(found) = value.split_off(..self.length(record, field)) else { return false };
            // A version has 16 bits, so the first two bytes of the stamp give it away.
            let start = u16::from_le_bytes([found[0], found.get(1).copied().unwrap_or(0)]);
            let unversioned = self.noise[0].wrapping_add(identity(record, field)) as u16;
            let version = Version(start.wrapping_sub(unversioned).wrapping_mul(GOLDEN_INVERSE));
            let length = self.fill(0, record, field, version);
            self.buffer[..length] == *found
        }) && value.is_empty()
    }

    /// A whole value, given the version of each field.
    #[inline]
    pub fn tuple(&mut self, record: RecordId, version_of: impl Fn(u8) -> Version) -> &[u8] {
        let mut end = 0;
        for field in (0..self.fields).map(|field| field as u8) {
            end += self.fill(end, record, field, version_of(field));
        }
        &self.buffer[..end]
    }

    /// One field, after its offset in the value.
    #[inline]
    pub fn field(&mut self, record: RecordId, field: u8, version: Version) -> (usize, &[u8]) {
        let offset = (0..field).map(|earlier| self.length(record, earlier)).sum();
        let length = self.fill(0, record, field, version);
        (offset, &self.buffer[..length])
    }

    #[inline]
    fn fill(&mut self, at: usize, record: RecordId, field: u8, version: Version) -> usize {
        let length = self.length(record, field);
        let stamp = identity(record, field).wrapping_add(GOLDEN.wrapping_mul(version.0.into()));
        let (words, _) = self.buffer[at..][..length.next_multiple_of(8)].as_chunks_mut::<8>();
        for (word, noise) in words.iter_mut().zip(&self.noise) {
            *word = noise.wrapping_add(stamp).to_le_bytes();
        }
        length
    }

    #[inline]
    pub fn length(&self, record: RecordId, field: u8) -> usize {
        let uniform = || (identity(record, field) >> 11) as f64 / (1u64 << 53) as f64;
        self.lengths.pick(uniform) as usize
    }
}

#[inline]
fn identity(record: RecordId, field: u8) -> u64 {
    mix(u64::from(record.0) << 8 | u64::from(field))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Lengths;

    #[test]
    fn keys_match_the_reference_client() {
        let key = |zero_padding, key_order, record| {
            let key_format = KeyFormat::User { zero_padding };
            let mut key = b"stale".to_vec();
            Schema { key_format, key_order, ..Schema::YCSB }.key(RecordId(record), &mut key);
            String::from_utf8(key).unwrap()
        };
        assert_eq!(key(1, KeyOrder::Hashed, 0), "user6284781860667377211");
        assert_eq!(key(1, KeyOrder::Hashed, 1), "user8517097267634966620");
        assert_eq!(key(22, KeyOrder::Hashed, 700), "user0002865750847917140739");
        assert_eq!(key(8, KeyOrder::Ordered, 1), "user00000001");
    }

    #[test]
    fn a_value_is_recognised_in_any_version_and_not_once_damaged() {
        let mut values = Values::new(&Schema::PAPER);
        let mut value =
            values.tuple(RecordId(7), |field| Version(6000 * u16::from(field))).to_vec();
        assert!(values.could_be(RecordId(7), &value));
        assert!(!values.could_be(RecordId(8), &value));
        assert!(!values.could_be(RecordId(7), &value[..999]));
        for at in 0..value.len() {
            value[at] ^= 1;
            assert!(!values.could_be(RecordId(7), &value), "{at}");
            value[at] ^= 1;
        }
    }

    #[test]
    fn values_do_not_compress() {
        let mut values = Values::new(&Schema::PAPER);
        let mut data = Vec::new();
        for (record, version) in (0..20).flat_map(|record| (0..3).map(move |n| (record, n))) {
            data.extend(values.tuple(RecordId(record), |_| Version(version)));
        }
        let mut packed = vec![0; 2 * data.len()];
        assert_eq!(data.len(), 60_000);
        assert!(lz4_flex::block::compress_into(&data, &mut packed).unwrap() >= data.len());
    }

    #[test]
    fn the_next_version_changes_even_a_one_byte_field() {
        let mut values =
            Values::new(&Schema { field_lengths: Lengths::constant(1), ..Schema::PAPER });
        for version in (0..=u16::MAX).map(Version) {
            let before = values.field(RecordId(7), 3, version).1.to_vec();
            assert_ne!(values.field(RecordId(7), 3, version.next()).1, before);
        }
    }
}
