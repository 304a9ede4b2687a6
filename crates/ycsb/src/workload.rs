//! The description of a workload. It follows YCSB's core workload closely enough that a property
//! file maps onto it field by field.

use crate::error::ensure_within;
use crate::{Error, Result};
use nvstore_engine_core::MAX_VALUE;
use serde::{Deserialize, Serialize};

/// What the records look like and what is done to them. Sizes belong to the run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Workload {
    /// The name that results carry.
    pub name: String,
    /// The keys and values.
    pub schema: Schema,
    /// How often each operation occurs.
    pub mix: Mix,
    /// Which records the operations choose.
    pub requests: Requests,
    /// How much an update writes.
    pub updates: Updates,
    /// How many records a scan asks for.
    pub scan_lengths: Lengths,
}

/// The shape of a record. A value is its fields, end to end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schema {
    /// How a key is spelled.
    pub key_format: KeyFormat,
    /// Which number it spells.
    pub key_order: KeyOrder,
    /// Fields in a value: 1 to 256.
    pub fields: u16,
    /// Bytes in a field. Each field of each record keeps its length for life.
    pub field_lengths: Lengths,
}

/// How a key's number becomes bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum KeyFormat {
    /// Eight bytes, big-endian.
    Binary,
    /// `user` and the number in decimal.
    User {
        /// The fewest digits.
        zero_padding: u16,
    },
}

/// How a record's number becomes its key's number.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum KeyOrder {
    /// Unchanged.
    Ordered,
    /// Through YCSB's hash, so that records arrive in no order.
    Hashed,
}

/// Relative weights, which need not sum to one.
#[derive(Debug, Clone, Copy, PartialEq, Default, Serialize, Deserialize)]
pub struct Mix {
    /// Copies a record's value out.
    pub read: f64,
    /// Changes a record.
    pub update: f64,
    /// Adds a record.
    pub insert: f64,
    /// Copies out the values of consecutive keys.
    pub scan: f64,
    /// Reads a record, then updates it.
    pub read_modify_write: f64,
}

/// The distribution of requests over records, each as YCSB defines it.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Requests {
    /// Every loaded record alike.
    Uniform,
    /// The loaded records in turn, round and round.
    Sequential,
    /// Zipfian with θ = 0.99, the popular records scattered by a hash.
    Zipfian,
    /// Zipfian by age, the newest record first.
    Latest,
    /// The first loaded records are hot.
    Hotspot {
        /// The share of the records that is hot.
        data_fraction: f64,
        /// The share of the requests that goes to them.
        operation_fraction: f64,
    },
    /// Falls off exponentially with age.
    Exponential {
        /// This percentage of the requests…
        percentile: f64,
        /// …goes to this newest share of the records.
        fraction: f64,
    },
}

/// How much of a record an update writes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Updates {
    /// One field, with `patch`.
    OneField,
    /// Every field, with `put`.
    WholeTuple,
}

/// A distribution of lengths.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lengths {
    /// The shortest.
    pub min: u32,
    /// The longest.
    pub max: u32,
    /// Whether short ones are more common, by Zipf's law; otherwise all are alike.
    pub zipfian: bool,
}

impl Lengths {
    /// Always `length`.
    pub const fn constant(length: u32) -> Self {
        Self { min: length, max: length, zipfian: false }
    }

    fn validate(self, what: &str, limit: u32) -> Result<()> {
        ensure_within(&format!("the greatest {what}"), self.max, 1..=limit)?;
        ensure_within(&format!("the least {what}"), self.min, 1..=self.max)
    }
}

impl Schema {
    /// The most bytes that one record's key and value take.
    pub fn max_record_bytes(&self) -> u64 {
        let key = match self.key_format {
            KeyFormat::Binary => 8,
            KeyFormat::User { zero_padding } => 4 + u64::from(zero_padding.max(19)),
        };
        key + u64::from(self.fields) * u64::from(self.field_lengths.max)
    }

    pub(crate) fn validate(&self) -> Result<()> {
        if let KeyFormat::User { zero_padding } = self.key_format {
            ensure_within("the zero padding", zero_padding, 0..=4092)?;
        }
        ensure_within("the field count", self.fields, 1..=256)?;
        self.field_lengths.validate("field length", MAX_VALUE as u32 / u32::from(self.fields))
    }
}

impl Mix {
    /// In the order of [`Kind::ALL`](crate::Kind::ALL).
    pub(crate) fn weights(&self) -> [f64; 5] {
        [self.read, self.update, self.insert, self.scan, self.read_modify_write]
    }

    pub(crate) fn only_inserts(&self) -> bool {
        Self { insert: 0.0, ..*self } == Self::default()
    }

    /// How many of `ops` operations are expected to be inserts.
    pub fn expected_inserts(&self, ops: u64) -> u64 {
        (ops as f64 * self.insert / self.weights().iter().sum::<f64>()) as u64
    }
}

impl Workload {
    /// Fails, naming the setting and its range, unless operations can be generated from this.
    pub fn validate(&self) -> Result<()> {
        self.schema.validate()?;
        self.scan_lengths.validate("scan length", u16::MAX.into())?;
        for weight in self.mix.weights() {
            ensure_within("an operation's weight", weight, 0.0..=1e9)?;
        }
        if self.mix == Mix::default() {
            return Err(Error::Invalid("every weight is zero; give an operation some".into()));
        }
        match self.requests {
            Requests::Hotspot { data_fraction, operation_fraction } => {
                ensure_within("the hot share of the data", data_fraction, 0.0..=1.0)?;
                ensure_within("the hot share of the operations", operation_fraction, 0.0..=1.0)
            }
            Requests::Exponential { percentile, fraction } => {
                ensure_within("the exponential percentile", percentile, 0.001..=99.999)?;
                ensure_within("the exponential fraction", fraction, 1e-9..=1.0)
            }
            Requests::Uniform | Requests::Sequential | Requests::Zipfian | Requests::Latest => {
                Ok(())
            }
        }
    }
}
