//! A workload's seeded choices, one operation at a time.

use crate::distribution::{LengthPicker, RecordPicker, below};
use crate::{Kind, Op, RecordId, Version, Workload};
use rand::distr::weighted::WeightedIndex;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

pub struct Draws {
    random: Xoshiro256PlusPlus,
    kinds: WeightedIndex<f64>,
    picker: RecordPicker,
    scan_lengths: LengthPicker,
    fields: u64,
}

/// An operation on a record that is there already.
pub struct Request {
    kind: Kind,
    /// Of the record, in order of insertion.
    pub position: u64,
    scan_length: u16,
    /// The field to change, if the operation writes.
    pub field: Option<u8>,
}

impl Draws {
    /// `workload` is valid. Each `lane` of one seed has choices of its own.
    pub fn new(workload: &Workload, picker: RecordPicker, seed: u64, lane: u32) -> Self {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        (0..lane).for_each(|_| random.jump());
        Self {
            random,
            kinds: WeightedIndex::new(workload.mix.weights()).expect("the mix was validated"),
            picker,
            scan_lengths: LengthPicker::new(workload.scan_lengths),
            fields: workload.schema.fields.into(),
        }
    }

    /// The next operation on one of the `present` records, or `None` for an insert.
    #[inline]
    pub fn next(&mut self, present: u64) -> Option<Request> {
        let random = &mut self.random;
        let kind = Kind::ALL[random.sample(&self.kinds)];
        if kind == Kind::Insert {
            return None;
        }
        let position = self.picker.pick(present, random);
        let scan_length =
            if kind == Kind::Scan { self.scan_lengths.pick(|| random.random()) as u16 } else { 0 };
        let field = matches!(kind, Kind::Update | Kind::ReadModifyWrite)
            .then(|| below(self.fields, random.random()) as u8);
        Some(Request { kind, position, scan_length, field })
    }
}

impl Request {
    /// The operation, given the record at its position and the version that a write brings.
    #[inline]
    pub fn on(&self, record: RecordId, version: Version) -> Op {
        match (self.kind, self.field) {
            (Kind::Update, Some(field)) => Op::Update(record, field, version),
            (_, Some(field)) => Op::ReadModifyWrite(record, field, version),
            (Kind::Scan, None) => Op::Scan(record, self.scan_length),
            (_, None) => Op::Read(record),
        }
    }
}
