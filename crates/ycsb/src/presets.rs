//! The workloads that have names: the six-engine paper's four mixes, and YCSB's `a` to `f`.

use crate::{
    Error, KeyFormat, KeyOrder, Lengths, Mix, Requests, Result, Schema, Updates, Workload,
};

/// How concentrated the requests of the paper's mixes are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Skew {
    /// Half of the requests go to a fifth of the records.
    Low,
    /// Nine tenths of the requests go to a tenth of the records.
    High,
}

impl Skew {
    /// Every skew.
    pub const ALL: [Self; 2] = [Self::Low, Self::High];

    /// The name that users choose it by.
    pub fn name(self) -> &'static str {
        match self {
            Self::Low => "low",
            Self::High => "high",
        }
    }

    /// The distribution that it stands for.
    pub fn requests(self) -> Requests {
        match self {
            Self::Low => Requests::Hotspot { data_fraction: 0.2, operation_fraction: 0.5 },
            Self::High => Requests::Hotspot { data_fraction: 0.1, operation_fraction: 0.9 },
        }
    }
}

impl Schema {
    /// The paper's tuples: 8-byte keys in order, and ten fields of 100 bytes.
    pub const PAPER: Self = Self {
        key_format: KeyFormat::Binary,
        key_order: KeyOrder::Ordered,
        fields: 10,
        field_lengths: Lengths::constant(100),
    };

    /// YCSB's default records: the same values under hashed `user…` keys.
    pub const YCSB: Self = Self {
        key_format: KeyFormat::User { zero_padding: 1 },
        key_order: KeyOrder::Hashed,
        ..Self::PAPER
    };
}

impl Workload {
    /// The names of the presets.
    pub const NAMES: [&str; 10] =
        ["read-only", "read-heavy", "balanced", "write-heavy", "a", "b", "c", "d", "e", "f"];

    /// Those of the paper's mixes, from the fewest updates to the most.
    pub const PAPER_NAMES: [&str; 4] = ["read-only", "read-heavy", "balanced", "write-heavy"];

    /// The paper's mixes as it ran them: an update rewrites the whole tuple.
    pub fn paper(skew: Skew) -> [Self; 4] {
        let preset = |name| Self::named(name, skew).expect("the paper's mixes are presets");
        Self::PAPER_NAMES.map(|name| Self { updates: Updates::WholeTuple, ..preset(name) })
    }

    /// A preset. `skew` applies to the paper's four; YCSB's have their own distributions.
    pub fn named(name: &str, skew: Skew) -> Result<Self> {
        let none = Mix::default();
        let updating = |update: f64| Mix { read: 1.0 - update, update, ..none };
        let paper = |mix| (Schema::PAPER, mix, skew.requests());
        let ycsb = |mix| (Schema::YCSB, mix, Requests::Zipfian);
        let (schema, mix, requests) = match name {
            "read-only" => paper(updating(0.0)),
            "read-heavy" => paper(updating(0.1)),
            "balanced" => paper(updating(0.5)),
            "write-heavy" => paper(updating(0.9)),
            "a" => ycsb(updating(0.5)),
            "b" => ycsb(updating(0.05)),
            "c" => ycsb(updating(0.0)),
            "d" => (Schema::YCSB, Mix { read: 0.95, insert: 0.05, ..none }, Requests::Latest),
            "e" => ycsb(Mix { scan: 0.95, insert: 0.05, ..none }),
            "f" => ycsb(Mix { read: 0.5, read_modify_write: 0.5, ..none }),
            _ => {
                let choices = Self::NAMES.join(", ");
                let message = format!("unknown workload {name:?}; choose from {choices}");
                return Err(Error::Invalid(message));
            }
        };
        let scan_lengths = Lengths { min: 1, max: 100, zipfian: false };
        let updates = Updates::OneField;
        Ok(Self { name: name.into(), schema, mix, requests, updates, scan_lengths })
    }

    /// The skew that its requests have, if they have one of the paper's.
    pub fn skew(&self) -> Option<Skew> {
        Skew::ALL.into_iter().find(|skew| skew.requests() == self.requests)
    }
}
