//! What one partition must hold: its records, and the version of each field.
//!
//! Generating a script advances this model to the script's end, so the model is both the source
//! of the operations and the answer that a store is checked against. It takes two bytes a field.

use crate::distribution::RecordPicker;
use crate::draws::Draws;
use crate::error::{ensure_within, reserve};
use crate::records::Values;
use crate::script::{missing, wrong};
use crate::{Error, Op, RecordId, Result, Schema, Script, Target, Updates, Version, Workload};

/// One of several partitions. It owns the records whose number leaves `index` when divided by
/// `count`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Share {
    /// Which partition, from zero.
    pub index: u32,
    /// How many there are.
    pub count: u32,
}

impl Share {
    /// The only partition.
    pub const WHOLE: Self = Self { index: 0, count: 1 };

    /// This partition's part of `total` records or operations.
    pub fn of(self, total: u64) -> u64 {
        total.saturating_sub(self.index.into()).div_ceil(self.count.into())
    }
}

/// The state that a partition is in once every script made so far has been played.
#[derive(Debug, Clone)]
pub struct Contents {
    schema: Schema,
    share: Share,
    records: u64,
    /// By position of insertion, then by field.
    versions: Vec<Version>,
}

impl Contents {
    /// A partition with no records.
    pub fn empty(schema: Schema, share: Share) -> Result<Self> {
        schema.validate()?;
        ensure_within("the partition count", share.count, share.index.saturating_add(1)..=1 << 16)?;
        Ok(Self { schema, share, records: 0, versions: Vec::new() })
    }

    /// How many records there are.
    pub fn records(&self) -> u64 {
        self.records
    }

    /// A script that inserts `records` more.
    pub fn load(&mut self, records: u64) -> Result<Script> {
        let fields = records.saturating_mul(self.schema.fields.into());
        reserve(&mut self.versions, fields, "records")?;
        self.script(records, Updates::WholeTuple, Self::insert)
    }

    /// A script of `ops` operations of a workload. It depends on nothing but the arguments and
    /// the scripts made before it.
    pub fn generate(&mut self, workload: &Workload, ops: u64, seed: u64) -> Result<Script> {
        workload.validate()?;
        if workload.schema != self.schema || self.records == 0 {
            return Err(Error::Invalid("load records of the workload's schema first".into()));
        }
        let inserts = workload.mix.expected_inserts(ops).min(u32::MAX.into());
        let picker = RecordPicker::new(workload.requests, self.records, 2 * inserts);
        let mut draws = Draws::new(workload, picker, seed, self.share.index);

        self.script(ops, workload.updates, |contents| {
            let Some(request) = draws.next(contents.records) else { return contents.insert() };
            let update = |field| contents.update(request.position, field, workload.updates);
            let version = request.field.map(update).unwrap_or_default();
            Ok(request.on(contents.id(request.position)?, version))
        })
    }

    /// Reads every record from `target` and compares every byte, calling `each` after each record.
    /// Returns the payload: the bytes of all keys and values.
    pub fn verify_values(
        &self,
        target: &mut impl Target,
        mut each: impl FnMut() -> Result<()>,
    ) -> Result<u64> {
        let mut values = Values::new(&self.schema);
        let (mut key, mut found, mut payload) = (Vec::new(), Vec::new(), 0);
        for (position, versions) in (0..).zip(self.versions.chunks(self.schema.fields.into())) {
            let record = self.id(position)?;
            self.schema.key(record, &mut key);
            if !target.get(&key, &mut found)? {
                return Err(missing(record));
            }
            if found != values.tuple(record, |field| versions[usize::from(field)]) {
                return Err(wrong(record));
            }
            payload += (key.len() + found.len()) as u64;
            each()?;
        }
        Ok(payload)
    }

    /// Scans all of `target`, which must yield ascending keys and none to spare.
    pub fn verify_keys(&self, target: &mut impl Target) -> Result<()> {
        let (mut previous, mut count, mut ascending) = (Vec::new(), 0, true);
        target.scan(&[], usize::MAX, |key, _| {
            ascending &= *key > *previous;
            key.clone_into(&mut previous);
            count += 1;
        })?;
        match self.records {
            _ if !ascending => Err(Error::Mismatch("a scan returned keys out of order".into())),
            records if records == count => Ok(()),
            records => Err(Error::Mismatch(format!("a scan found {count} records, not {records}"))),
        }
    }

    fn script(
        &mut self,
        length: u64,
        updates: Updates,
        mut next: impl FnMut(&mut Self) -> Result<Op>,
    ) -> Result<Script> {
        let mut ops = Vec::new();
        reserve(&mut ops, length, "operations")?;
        for _ in 0..length {
            ops.push(next(self)?);
        }
        Ok(Script { schema: self.schema, updates, ops })
    }

    fn insert(&mut self) -> Result<Op> {
        let record = self.id(self.records)?;
        self.records += 1;
        self.versions.extend(std::iter::repeat_n(Version::default(), self.schema.fields.into()));
        Ok(Op::Insert(record))
    }

    fn update(&mut self, position: u64, field: u8, updates: Updates) -> Version {
        let fields = usize::from(self.schema.fields);
        let versions = &mut self.versions[position as usize * fields..][..fields];
        let version = versions[usize::from(field)].next();
        match updates {
            Updates::OneField => versions[usize::from(field)] = version,
            Updates::WholeTuple => versions.fill(version),
        }
        version
    }

    fn id(&self, position: u64) -> Result<RecordId> {
        let number = position * u64::from(self.share.count) + u64::from(self.share.index);
        let too_many = |_| Error::Invalid(format!("a run holds at most {} records", u32::MAX));
        number.try_into().map(RecordId).map_err(too_many)
    }
}
