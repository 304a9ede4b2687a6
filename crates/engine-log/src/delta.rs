//! Patches to a value that lies in an older table.
//!
//! A delta is the length of that value, so that a further patch can be checked without finding
//! it, and then spans of new bytes in ascending order, none overlapping. Applying one twice
//! changes nothing more.

use nvstore_engine_core::Scratch;
use nvstore_engine_core::{Error, RecordKind, Result};
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// Followed by its bytes.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct SpanHeader {
    offset: U32,
    len: U32,
}

const _: () = assert!(size_of::<SpanHeader>() == 8);

/// A borrowed delta, whose spans are known to be in order and inside the value.
#[derive(Debug, Clone, Copy)]
pub struct Delta<'a> {
    /// The length of the value that it changes.
    pub value_len: usize,
    spans: &'a [u8],
}

impl<'a> Delta<'a> {
    /// Replaces `out` with the delta of one patch, which lies inside its value.
    pub fn encode(value_len: usize, offset: usize, bytes: &[u8], out: &mut Vec<u8>) {
        start(value_len, out);
        push_span(offset, bytes, out);
    }

    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let malformed = || Error::corrupt("a delta is malformed");
        let (value_len, spans) = U32::read_from_prefix(bytes).map_err(|_| malformed())?;
        let (value_len, mut rest, mut end) = (value_len.get() as usize, spans, 0);
        while !rest.is_empty() {
            let (offset, bytes) =
                take_span(&mut rest).filter(|&(offset, _)| offset >= end).ok_or_else(malformed)?;
            end = offset.saturating_add(bytes.len());
        }
        if end <= value_len { Ok(Self { value_len, spans }) } else { Err(malformed()) }
    }

    pub fn apply(self, value: &mut [u8]) -> Result<()> {
        self.ensure_fits(value.len())?;
        self.spans().for_each(|(at, bytes)| value[at..][..bytes.len()].copy_from_slice(bytes));
        Ok(())
    }

    /// Replaces `out` with the delta that does what `older` and then this one do.
    pub fn over(self, older: Delta, out: &mut Vec<u8>) -> Result<()> {
        self.ensure_fits(older.value_len)?;
        start(self.value_len, out);
        let (mut older, mut settled) = (older.spans().peekable(), 0);
        for (offset, bytes) in self.spans().chain([(self.value_len, &[][..])]) {
            while let Some(&(old_offset, old_bytes)) = older.peek() {
                let old_end = old_offset + old_bytes.len();
                let (from, to) = (old_offset.max(settled), old_end.min(offset));
                if from < to {
                    push_span(from, &old_bytes[from - old_offset..to - old_offset], out);
                }
                if older.next_if(|_| old_end <= offset).is_none() {
                    break;
                }
            }
            push_span(offset, bytes, out);
            settled = offset + bytes.len();
        }
        Ok(())
    }

    fn spans(mut self) -> impl Iterator<Item = (usize, &'a [u8])> {
        std::iter::from_fn(move || take_span(&mut self.spans))
    }

    fn ensure_fits(self, value_len: usize) -> Result<()> {
        if value_len == self.value_len { Ok(()) } else { Err(baseless()) }
    }
}

fn start(value_len: usize, out: &mut Vec<u8>) {
    out.clear();
    out.extend_from_slice(U32::new(value_len as u32).as_bytes());
}

fn push_span(offset: usize, bytes: &[u8], out: &mut Vec<u8>) {
    if !bytes.is_empty() {
        let header =
            SpanHeader { offset: (offset as u32).into(), len: (bytes.len() as u32).into() };
        out.extend_from_slice(header.as_bytes());
        out.extend_from_slice(bytes);
    }
}

#[inline]
fn take_span<'a>(spans: &mut &'a [u8]) -> Option<(usize, &'a [u8])> {
    let (header, rest) = SpanHeader::ref_from_prefix(spans).ok()?;
    let (bytes, rest) = rest.split_at_checked(header.len.get() as usize)?;
    *spans = rest;
    Some((header.offset.get() as usize, bytes))
}

/// The error for a delta with no matching value under it.
pub fn baseless() -> Error {
    Error::corrupt("a delta has lost the value that it changes")
}

/// The length of the value that a key's newest record stands for, if it has one.
pub fn value_len(kind: RecordKind, bytes: &[u8]) -> Result<Option<usize>> {
    Ok(match kind {
        RecordKind::Value => Some(bytes.len()),
        RecordKind::Tombstone => None,
        RecordKind::Delta => Some(Delta::parse(bytes)?.value_len),
    })
}

/// Combines the records of one key, newest first, into what they amount to.
#[derive(Default)]
pub struct Fold {
    /// The deltas so far, as one.
    delta: Option<Scratch>,
}

impl Fold {
    /// Takes the next older record and replaces `out` with the sum so far, whose kind is `kind`
    /// too. Only after a delta can older records add anything.
    #[inline]
    pub fn add(&mut self, kind: RecordKind, bytes: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let newer = self.delta.as_ref().map(|delta| Delta::parse(delta)).transpose()?;
        match (newer, kind) {
            (None, RecordKind::Tombstone) => {}
            (Some(_), RecordKind::Tombstone) => return Err(baseless()),
            (Some(newer), RecordKind::Delta) => newer.over(Delta::parse(bytes)?, out)?,
            (None, _) | (_, RecordKind::Value) => {
                bytes.clone_into(out);
                newer.map_or(Ok(()), |newer| newer.apply(out))?;
            }
        }
        if kind == RecordKind::Delta {
            Vec::clone_from(self.delta.get_or_insert_default(), out);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn folding_any_three_patches_equals_applying_them_in_turn() {
        const LEN: usize = 5;
        let ranges: Vec<_> = (0..=LEN).flat_map(|end| (0..=end).map(move |at| at..end)).collect();
        for mut choice in 0..ranges.len().pow(3) {
            let (mut expected, mut deltas) = ([9; LEN], Vec::new());
            for byte in 1..=3 {
                let (range, mut delta) = (ranges[choice % ranges.len()].clone(), Vec::new());
                choice /= ranges.len();
                expected[range.clone()].fill(byte);
                Delta::encode(LEN, range.start, &expected[range], &mut delta);
                deltas.push(delta);
            }
            let (mut fold, mut sum) = (Fold::default(), Vec::new());
            for delta in deltas.iter().rev() {
                fold.add(RecordKind::Delta, delta, &mut sum).unwrap();
            }
            fold.add(RecordKind::Value, &[9; LEN], &mut sum).unwrap();
            assert_eq!(sum, expected);
        }
    }

    #[test]
    fn a_delta_that_does_not_fit_is_damage() {
        let mut delta = Vec::new();
        Delta::encode(4, 1, b"ab", &mut delta);
        assert!(Delta::parse(&delta).unwrap().apply(&mut [0; 5]).is_err());
        assert!(Delta::parse(&delta[..delta.len() - 1]).is_err());
        Delta::encode(4, 3, b"ab", &mut delta);
        assert!(Delta::parse(&delta).is_err());
    }
}
