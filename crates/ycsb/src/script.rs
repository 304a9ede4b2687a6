//! Operations that were generated beforehand, and what plays them against a store.

use crate::records::Values;
use crate::{Error, RecordId, Result, Schema, Target, Updates, Version};
use std::hint::black_box;

/// One operation. Its key and bytes are derived when it is played.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Op {
    /// Copies the record's value out.
    Read(RecordId),
    /// Brings a field (or, if updates are of whole tuples, every field) to a version.
    Update(RecordId, u8, Version),
    /// Adds the record.
    Insert(RecordId),
    /// Copies out up to this many values, in key order from the record's.
    Scan(RecordId, u16),
    /// A read, then an update.
    ReadModifyWrite(RecordId, u8, Version),
}

const _: () = assert!(size_of::<Op>() == 8);

/// An [`Op`] without its arguments.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// [`Op::Read`].
    Read,
    /// [`Op::Update`].
    Update,
    /// [`Op::Insert`].
    Insert,
    /// [`Op::Scan`].
    Scan,
    /// [`Op::ReadModifyWrite`].
    ReadModifyWrite,
}

impl Kind {
    /// Every kind.
    pub const ALL: [Self; 5] =
        [Self::Read, Self::Update, Self::Insert, Self::Scan, Self::ReadModifyWrite];
}

impl Op {
    /// What it does.
    pub fn kind(self) -> Kind {
        match self {
            Self::Read(_) => Kind::Read,
            Self::Update(..) => Kind::Update,
            Self::Insert(_) => Kind::Insert,
            Self::Scan(..) => Kind::Scan,
            Self::ReadModifyWrite(..) => Kind::ReadModifyWrite,
        }
    }

    /// The calls that a store sees: a read and an update for a read-modify-write, or else itself.
    pub fn calls(self) -> impl Iterator<Item = Self> {
        let (first, second) = match self {
            Self::ReadModifyWrite(record, field, version) => {
                (Self::Read(record), Some(Self::Update(record, field, version)))
            }
            _ => (self, None),
        };
        std::iter::once(first).chain(second)
    }

    /// The record that it names.
    #[inline]
    pub fn record(self) -> RecordId {
        let (Self::Read(record)
        | Self::Update(record, ..)
        | Self::Insert(record)
        | Self::Scan(record, _)
        | Self::ReadModifyWrite(record, ..)) = self;
        record
    }
}

/// The operations of one partition, in order. [`Contents`](crate::Contents) makes them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Script {
    pub(crate) schema: Schema,
    pub(crate) updates: Updates,
    pub(crate) ops: Vec<Op>,
}

impl Script {
    /// The operations.
    pub fn ops(&self) -> &[Op] {
        &self.ops
    }

    pub(crate) fn player(&self) -> Player {
        Player::new(self.schema, self.updates, Values::new(&self.schema))
    }

    /// The bytes that the operations ask to write: new keys, and new values or fields.
    pub(crate) fn written_bytes(&self) -> u64 {
        let (values, mut key) = (Values::new(&self.schema), Vec::new());
        let fields = || (0..self.schema.fields).map(|field| field as u8);
        let tuple = |record| fields().map(|field| values.length(record, field)).sum::<usize>();
        let written = |op: &Op| match (*op, self.updates) {
            (Op::Read(_) | Op::Scan(..), _) => 0,
            (Op::Insert(record), _) => {
                self.schema.key(record, &mut key);
                key.len() + tuple(record)
            }
            (_, Updates::WholeTuple) => tuple(op.record()),
            (Op::Update(record, field, _) | Op::ReadModifyWrite(record, field, _), _) => {
                values.length(record, field)
            }
        };
        self.ops.iter().map(written).map(|bytes| bytes as u64).sum()
    }
}

/// Turns operations into calls, reusing its buffers.
pub(crate) struct Player {
    schema: Schema,
    updates: Updates,
    values: Values,
    key: Vec<u8>,
    copy: Vec<u8>,
}

impl Player {
    pub fn new(schema: Schema, updates: Updates, values: Values) -> Self {
        Self { schema, updates, values, key: Vec::new(), copy: Vec::new() }
    }

    /// Fails unless the value that was read last is some version of the record's.
    pub fn verify_read(&mut self, record: RecordId) -> Result<()> {
        self.values.could_be(record, &self.copy).then_some(()).ok_or_else(|| wrong(record))
    }

    #[inline]
    pub fn play(&mut self, op: Op, target: &mut impl Target) -> Result<()> {
        self.schema.key(op.record(), &mut self.key);
        let found = match op {
            Op::Read(_) => self.read(target)?,
            Op::Update(record, field, version) => self.update(record, field, version, target)?,
            Op::Insert(record) => self.put(record, Version::default(), target)?,
            Op::Scan(_, limit) => self.scan(limit, target)?,
            Op::ReadModifyWrite(record, field, version) => {
                self.read(target)? && self.update(record, field, version, target)?
            }
        };
        if found { Ok(()) } else { Err(missing(op.record())) }
    }

    #[inline]
    fn read(&mut self, target: &mut impl Target) -> Result<bool> {
        target.get(&self.key, black_box(&mut self.copy))
    }

    #[inline]
    fn update(
        &mut self,
        record: RecordId,
        field: u8,
        version: Version,
        target: &mut impl Target,
    ) -> Result<bool> {
        if self.updates == Updates::WholeTuple {
            return self.put(record, version, target);
        }
        let (offset, bytes) = self.values.field(record, field, version);
        target.patch(&self.key, offset, bytes)
    }

    fn put(
        &mut self,
        record: RecordId,
        version: Version,
        target: &mut impl Target,
    ) -> Result<bool> {
        target.put(&self.key, self.values.tuple(record, |_| version)).map(|()| true)
    }

    fn scan(&mut self, limit: u16, target: &mut impl Target) -> Result<bool> {
        let mut found = false;
        target.scan(&self.key, limit.into(), |key, value| {
            found = found || key == self.key;
            value.clone_into(black_box(&mut self.copy));
        })?;
        Ok(found)
    }
}

#[cold]
pub(crate) fn missing(record: RecordId) -> Error {
    Error::Mismatch(format!("record {} is missing", record.0))
}

#[cold]
pub(crate) fn wrong(record: RecordId) -> Error {
    Error::Mismatch(format!("record {} has the wrong value", record.0))
}
