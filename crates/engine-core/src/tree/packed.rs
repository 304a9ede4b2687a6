//! A leaf that ascending keys have filled and left behind, in a fraction of the space.
//!
//! Its heads are near each other, and so are its records. An entry is one row of three numbers: its
//! head, its record's offset and that record's shape. Each is stored as the distance from the least
//! in its column, in as few bytes as the column needs. Rows are in key order, with no room between:
//! one can be removed, but any other change first turns the leaf back into an ordinary one.
//!
//! Heads that are far apart lose the low bytes that it does not take to tell them apart. They stay
//! so *blurred* until the leaf splits, so that no change has to read the records of other keys.

use super::head::Head;
use super::node::{Entry, Kind};
use crate::{Error, Result};
use nvstore_nvm_alloc::{Ptr, parse, parse_mut};
use zerocopy::little_endian::{U16, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// The first version of a pool that may hold such leaves.
pub const FIRST_VERSION: u32 = 3;

const WORD: usize = size_of::<u64>();

/// A head keeps this many bytes, so that a missing key seldom ties with it.
const FEWEST_HEAD_BYTES: u8 = 2;

/// The prefix follows, and then the rows.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Header {
    kind: Kind,
    /// The payload of an ordinary node of this tree.
    unpacked_len: U16,
    columns: [Column; 3],
}

const _: () = assert!(size_of::<Header>() == 36);

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Column {
    least: U64,
    /// How many low bits are zero in every distance, and are left out.
    shift: u8,
    /// Bytes in a row.
    width: u8,
}

impl Column {
    fn of(numbers: impl Iterator<Item = u64> + Clone) -> Self {
        let least = numbers.clone().min().unwrap_or(0);
        let bits = numbers.fold(0, |bits, number| bits | (number - least));
        let shift = bits.trailing_zeros() % u64::BITS;
        let width = (u64::BITS - (bits >> shift).leading_zeros()).div_ceil(8);
        Self { least: least.into(), shift: shift as u8, width: width as u8 }
    }

    /// The number whose bytes end at `end`. They follow a header, so a whole word can be loaded.
    #[inline(always)]
    fn get(self, payload: &[u8], end: usize) -> u64 {
        let word = payload.get(..end).and_then(<[u8]>::last_chunk).copied().unwrap_or_default();
        let unused = u64::BITS.wrapping_sub(8 * u32::from(self.width));
        let distance = u64::from_le_bytes(word).unbounded_shr(unused);
        self.least.get().wrapping_add(distance.wrapping_shl(self.shift.into()))
    }
}

impl Header {
    #[inline]
    fn first_row(&self) -> usize {
        size_of::<Self>() + usize::from(self.kind.prefix_len)
    }

    #[inline]
    fn row_width(&self) -> usize {
        self.columns.iter().map(|column| usize::from(column.width)).sum()
    }

    /// Where the rows end.
    #[inline]
    fn end(&self) -> usize {
        self.first_row() + usize::from(self.kind.count) * self.row_width()
    }
}

#[derive(Clone, Copy)]
pub struct Packed<'a> {
    header: &'a Header,
    payload: &'a [u8],
}

impl<'a> Packed<'a> {
    #[inline]
    pub fn parse(payload: &'a [u8]) -> Result<Self> {
        let (header, _) = parse::<Header>(payload)?;
        match header.kind.level == 0 && header.end() <= payload.len() {
            true => Ok(Self { header, payload }),
            false => Err(Error::corrupt("a packed leaf is malformed")),
        }
    }

    /// The payload of a leaf with these entries, whose heads have lost `blur` bits already.
    pub fn encode(prefix: &[u8], blur: u8, entries: &[Entry], unpacked_len: usize) -> Vec<u8> {
        let blur = harmless_blur(entries).max(blur);
        let numbers = |entry: &Entry| {
            [entry.head.blurred(blur).to_bits(), entry.record.offset(), entry.record.shape()]
        };
        let columns =
            [0, 1, 2].map(|at| Column::of(entries.iter().map(move |one| numbers(one)[at])));
        let kind = Kind::new(0, prefix, blur).packed(entries.len());
        let header = Header { kind, unpacked_len: U16::new(unpacked_len as u16), columns };
        let (mut payload, mut end) = (vec![0; header.end() + WORD], header.first_row());
        payload[..size_of::<Header>()].copy_from_slice(header.as_bytes());
        payload[size_of::<Header>()..end].copy_from_slice(prefix);
        for entry in entries {
            for (column, number) in columns.into_iter().zip(numbers(entry)) {
                let distance = (number - column.least.get()) >> column.shift;
                payload[end..][..WORD].copy_from_slice(&distance.to_le_bytes());
                end += usize::from(column.width);
            }
        }
        payload.truncate(end);
        payload
    }

    /// Removes an entry from a verified leaf, which keeps its size.
    pub fn remove(payload: &mut [u8], position: usize) -> Result<()> {
        let header = Packed::parse(payload)?.header;
        let (width, end) = (header.row_width(), header.end());
        let start = header.first_row() + position * width;
        payload.copy_within(start + width..end, start);
        parse_mut::<Kind>(payload).map(|(kind, _)| kind.count -= 1)
    }

    #[inline]
    pub fn prefix(self) -> &'a [u8] {
        &self.payload[size_of::<Header>()..self.header.first_row()]
    }

    #[inline]
    pub fn unpacked_len(self) -> usize {
        self.header.unpacked_len.into()
    }

    /// The head at each position, blurred.
    #[inline(always)]
    pub fn heads(self) -> impl Fn(usize) -> Head {
        let (heads, width) = (self.header.columns[0], self.header.row_width());
        let first_end = self.header.first_row() + usize::from(heads.width);
        move |position| Head::from_bits(heads.get(self.payload, first_end + position * width))
    }

    /// The record at each position.
    #[inline(always)]
    pub fn records(self) -> impl Fn(usize) -> Ptr {
        let ([_, offsets, shapes], width) = (self.header.columns, self.header.row_width());
        let first_end = self.header.first_row() + width;
        move |position| {
            let end = first_end + position * width;
            let offset = offsets.get(self.payload, end - usize::from(shapes.width));
            Ptr::from_parts(offset, shapes.get(self.payload, end))
        }
    }
}

/// How many low bits the heads can lose, to save whole bytes, with no two becoming equal.
fn harmless_blur(entries: &[Entry]) -> u8 {
    let heads = entries.iter().map(|entry| entry.head.to_bits());
    let exact = Column::of(heads.clone());
    let telling_bits =
        heads.clone().zip(heads.skip(1)).filter_map(|(one, next)| (one ^ next).checked_ilog2());
    let spare_bytes = (telling_bits.min().unwrap_or(0) as u8).saturating_sub(exact.shift) / 8;
    match spare_bytes.min(exact.width.saturating_sub(FEWEST_HEAD_BYTES)) {
        0 => 0,
        bytes => exact.shift + 8 * bytes,
    }
}
