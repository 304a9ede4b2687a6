//! Writes as the log holds them, and those that are waiting for a sync.

use super::segment::HEADER;
use crate::{Engine, Error, Result};
use zerocopy::little_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// One logged write.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields are the arguments of the `Engine` methods")]
pub enum Op<'a> {
    /// Sets a value.
    Put { key: &'a [u8], value: &'a [u8] },
    /// Overwrites part of a value.
    Patch { key: &'a [u8], offset: usize, bytes: &'a [u8] },
    /// Removes a key.
    Delete { key: &'a [u8] },
}

impl<'a> Op<'a> {
    /// The key that it writes.
    pub fn key(self) -> &'a [u8] {
        let (Self::Put { key, .. } | Self::Patch { key, .. } | Self::Delete { key }) = self;
        key
    }

    /// Makes the write. Returns whether the key had a value, or for a put `true`.
    pub fn apply(self, engine: &mut dyn Engine) -> Result<bool> {
        match self {
            Self::Put { key, value } => engine.put(key, value).map(|()| true),
            Self::Patch { key, offset, bytes } => engine.patch(key, offset, bytes),
            Self::Delete { key } => engine.delete(key),
        }
    }

    /// Appends the write as a log holds it.
    #[inline]
    pub fn encode(self, out: &mut Vec<u8>) -> Result<()> {
        let (kind, key, offset, data) = match self {
            Op::Put { key, value } => (PUT, key, 0, value),
            Op::Patch { key, offset, bytes } => (PATCH, key, offset, bytes),
            Op::Delete { key } => (DELETE, key, 0, &[][..]),
        };
        let header = OpHeader {
            kind,
            key_len: U16::new(narrow("a key", key.len(), u16::MAX)?),
            offset: U32::new(narrow("an offset", offset, u32::MAX)?),
            data_len: U32::new(narrow("a value", data.len(), u32::MAX)?),
        };
        for part in [header.as_bytes(), key, data] {
            out.extend_from_slice(part);
        }
        Ok(())
    }

    /// Passes each write that `encode` put in `body` to `apply`.
    pub fn decode_each(mut body: &[u8], apply: &mut dyn FnMut(Op) -> Result<()>) -> Result<()> {
        while !body.is_empty() {
            let (op, rest) = split_op(body)
                .ok_or_else(|| Error::corrupt("a log record holds a malformed write"))?;
            apply(op)?;
            body = rest;
        }
        Ok(())
    }
}

const PUT: u8 = 1;
const PATCH: u8 = 2;
const DELETE: u8 = 3;

/// Followed by the key and then the data.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct OpHeader {
    kind: u8,
    key_len: U16,
    offset: U32,
    data_len: U32,
}

const _: () = assert!(size_of::<OpHeader>() == 11);

/// The buffer that a large transaction needed shrinks back to this.
const KEPT_CAPACITY: usize = 1 << 20;

/// The next log record: room for its header, the committed writes, then the open transaction.
pub struct Batch {
    record: Vec<u8>,
    committed: usize,
    open_adds_data: bool,
}

impl Batch {
    pub fn new() -> Self {
        Self { record: vec![0; HEADER], committed: HEADER, open_adds_data: false }
    }

    #[inline]
    pub fn push(&mut self, op: Op) -> Result<()> {
        op.encode(&mut self.record)?;
        self.open_adds_data |= !matches!(op, Op::Delete { .. });
        Ok(())
    }

    /// Adds a write that does not count as adding data.
    pub fn push_note(&mut self, op: Op) -> Result<()> {
        op.encode(&mut self.record)
    }

    /// The bytes in the record if the open transaction commits.
    pub fn record_len(&self) -> usize {
        self.record.len()
    }

    pub fn has_open(&self) -> bool {
        self.record.len() > self.committed
    }

    pub fn has_committed(&self) -> bool {
        self.committed > HEADER
    }

    /// Whether the open transaction does anything but delete.
    pub fn open_adds_data(&self) -> bool {
        self.open_adds_data
    }

    pub fn commit(&mut self) {
        self.committed = self.record.len();
        self.open_adds_data = false;
    }

    pub fn rollback(&mut self) {
        self.record.truncate(self.committed);
        self.record.shrink_to(KEPT_CAPACITY.max(2 * self.committed));
        self.open_adds_data = false;
    }

    /// Lends the record to `write`, which may lengthen it, and starts the next.
    pub fn drain<T>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        let outcome = write(&mut self.record);
        self.committed = HEADER;
        self.rollback();
        outcome
    }
}

#[inline]
fn narrow<T: TryFrom<usize> + Into<u64>>(what: &'static str, size: usize, limit: T) -> Result<T> {
    T::try_from(size).map_err(|_| Error::TooLarge { what, size: size as u64, limit: limit.into() })
}

fn split_op(body: &[u8]) -> Option<(Op<'_>, &[u8])> {
    let (header, rest) = OpHeader::ref_from_prefix(body).ok()?;
    let (key, rest) = rest.split_at_checked(header.key_len.get().into())?;
    let (data, rest) = rest.split_at_checked(header.data_len.get() as usize)?;
    let op = match header.kind {
        PUT => Op::Put { key, value: data },
        PATCH => Op::Patch { key, offset: header.offset.get() as usize, bytes: data },
        DELETE => Op::Delete { key },
        _ => return None,
    };
    Some((op, rest))
}
