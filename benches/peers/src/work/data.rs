//! Derives keys and values from a record's number and versions, so that nobody holds a copy.

use serde::{Deserialize, Serialize};
use std::fmt;
use std::io::Write;

/// A value is made of fields of this length. The tenth takes all that remains.
pub const FIELD: usize = 100;
pub const FIELDS: usize = 10;

const PREFIX: &[u8; 40] = b"tenants/0000000042/regions/europe/items/";

/// A bijection that spreads any change over all bits.
#[inline]
pub fn scramble(number: u64) -> u64 {
    let round = |number: u64| (number ^ number >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    round(round(round(!number)))
}

/// Fills whole words with a sequence that is as cheap as a copy and does not compress.
#[inline]
fn fill(bytes: &mut [u8], first: u64) {
    let (mut word, step) = (first, first.rotate_left(29) | 1);
    for place in bytes.as_chunks_mut().0 {
        *place = word.to_le_bytes();
        word = word.wrapping_add(step);
    }
}

#[derive(Clone, Copy)]
pub enum Keys {
    /// 8 bytes, ascending.
    Sequential,
    /// This many bytes, 8 or more, in no order.
    Random(usize),
    /// `user` and about 19 digits, in no order.
    Ycsb,
    /// 40 shared bytes, then 8 in no order.
    Prefixed,
}

impl Keys {
    pub fn len(self) -> Option<usize> {
        match self {
            Self::Sequential => Some(8),
            Self::Random(len) => Some(len),
            Self::Ycsb => None,
            Self::Prefixed => Some(PREFIX.len() + 8),
        }
    }

    #[inline]
    pub fn of(self, record: u32, key: &mut Vec<u8>) -> &[u8] {
        let (number, scrambled) = (u64::from(record), scramble(record.into()));
        match self {
            Self::Sequential => number.to_be_bytes()[..].clone_into(key),
            Self::Random(len) => {
                key.resize(len.next_multiple_of(8), 0);
                fill(key, scrambled);
                key.truncate(len);
            }
            Self::Ycsb => {
                b"user"[..].clone_into(key);
                write!(key, "{}", scrambled >> 1).expect("a vector takes any bytes");
            }
            Self::Prefixed => {
                PREFIX[..].clone_into(key);
                key.extend(scrambled.to_be_bytes());
            }
        }
        key
    }
}

impl fmt::Display for Keys {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Sequential => write!(out, "sequential 8-byte keys"),
            Self::Random(len) => write!(out, "random {len}-byte keys"),
            Self::Ycsb => write!(out, "YCSB's keys"),
            Self::Prefixed => write!(out, "keys that share 40 of 48 bytes"),
        }
    }
}

/// One state of one record.
#[derive(Clone, Copy)]
pub struct Record {
    pub id: u32,
    pub len: u32,
    pub versions: [u8; FIELDS],
    pub present: bool,
}

impl Record {
    pub fn new(id: u32, len: u32) -> Self {
        Self { id, len, versions: [0; FIELDS], present: true }
    }

    pub fn fields(&self) -> usize {
        (self.len as usize).div_ceil(FIELD).clamp(1, FIELDS)
    }

    #[inline]
    fn stamp(&self, field: usize) -> u64 {
        scramble(u64::from(self.id) << 16 | (field as u64) << 8 | u64::from(self.versions[field]))
    }

    #[inline]
    pub fn value<'a>(&self, buffer: &'a mut Vec<u8>) -> &'a [u8] {
        let (len, fields) = (self.len as usize, self.fields());
        // A field's last word overhangs it, until the next field is written.
        buffer.resize(len + 7, 0);
        for field in 0..fields {
            let end = if field + 1 == fields { len } else { (field + 1) * FIELD };
            fill(&mut buffer[field * FIELD..end + 7], self.stamp(field));
        }
        &buffer[..len]
    }

    #[inline]
    pub fn field<'a>(&self, field: usize, buffer: &'a mut Vec<u8>) -> &'a [u8] {
        buffer.resize(buffer.len().max(FIELD + 7), 0);
        fill(&mut buffer[..FIELD + 7], self.stamp(field));
        &buffer[..FIELD]
    }

    /// A test that is cheap enough for a timed loop: the length, and the first word of one field.
    #[inline]
    pub fn matches(&self, field: usize, value: &[u8]) -> bool {
        value.len() == self.len as usize
            && (value[field * FIELD..].first_chunk())
                .is_none_or(|&word| u64::from_le_bytes(word) == self.stamp(field))
    }
}

/// What a typed table holds.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub id: u64,
    name: String,
    email: String,
    balance: i64,
    groups: Vec<u16>,
}

impl Row {
    /// Bytes that any row's encoding fits in.
    pub const LONGEST: usize = 128;

    pub fn new(record: u32) -> Self {
        let id = scramble(record.into());
        Self {
            id,
            name: format!("Customer {record}"),
            email: format!("{id:x}@example.com"),
            balance: id.cast_signed() >> 40,
            groups: (0..4).map(|group| (id >> (8 * group)) as u16).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patching_a_field_gives_the_next_value_and_no_other_matches() {
        let (old, mut buffer) = (Record::new(7, 1000), Vec::new());
        for field in 0..FIELDS {
            let (mut value, mut new) = (old.value(&mut buffer).to_vec(), old);
            new.versions[field] += 1;
            assert!(old.matches(field, &value) && !new.matches(field, &value));
            assert!(!Record::new(8, 1000).matches(field, &value));
            value[field * FIELD..][..FIELD].copy_from_slice(new.field(field, &mut buffer));
            assert_eq!(value, new.value(&mut buffer));
        }
    }
}
