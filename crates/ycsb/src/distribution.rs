//! Draws records and lengths. Zipfian ranks come from the method of Gray and others ("Quickly
//! generating billion-record synthetic databases"), with YCSB's constants.

use crate::{Lengths, Requests};
use rand::RngExt;
use rand_xoshiro::Xoshiro256PlusPlus;

const THETA: f64 = 0.99;

/// YCSB's scrambled zipfian ranks this many items whatever the record count, with this sum.
const SCRAMBLED_ITEMS: u64 = 10_000_000_001;
const SCRAMBLED_ZETA: f64 = 26.469_028_201_783_02;

/// YCSB's hash: the magnitude of the signed FNV-1a hash of the number's little-endian bytes.
#[inline]
pub fn scramble(number: u64) -> u64 {
    let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    number.to_le_bytes().into_iter().fold(0xcbf2_9ce4_8422_2325, step).cast_signed().unsigned_abs()
}

/// The integer below `count` that a uniform draw from [0, 1) stands for.
#[inline]
pub fn below(count: u64, uniform: f64) -> u64 {
    ((uniform * count as f64) as u64).min(count - 1)
}

/// Ranks from 0, of which rank r has a probability in proportion to 1 / (r + 1)^θ.
#[derive(Debug, Clone, Default)]
pub struct Zipf {
    items: u64,
    zeta: f64,
    zeta_of_two: f64,
    eta: f64,
}

impl Zipf {
    fn over(items: u64) -> Self {
        Self::default().grown_to(items)
    }

    fn with_zeta(items: u64, zeta: f64) -> Self {
        let zeta_of_two = 1.0 + 0.5f64.powf(THETA);
        let eta = (1.0 - (2.0 / items as f64).powf(1.0 - THETA)) / (1.0 - zeta_of_two / zeta);
        Self { items, zeta, zeta_of_two, eta }
    }

    fn grown_to(&self, items: u64) -> Self {
        let more: f64 = (self.items + 1..=items).map(|item| (item as f64).powf(-THETA)).sum();
        Self::with_zeta(items, self.zeta + more)
    }

    fn rank(&self, uniform: f64) -> u64 {
        match uniform * self.zeta {
            mass if mass < 1.0 => 0,
            mass if mass < self.zeta_of_two => 1,
            _ => below(self.items, (self.eta * (uniform - 1.0) + 1.0).powf(1.0 / (1.0 - THETA))),
        }
    }
}

/// [`Lengths`], ready to draw from.
#[derive(Debug, Clone)]
pub struct LengthPicker {
    lengths: Lengths,
    zipf: Option<Zipf>,
}

impl LengthPicker {
    pub fn new(lengths: Lengths) -> Self {
        let choices = u64::from(lengths.max - lengths.min) + 1;
        Self { lengths, zipf: lengths.zipfian.then(|| Zipf::over(choices)) }
    }

    /// The length that a uniform draw stands for. A constant length draws nothing.
    #[inline]
    pub fn pick(&self, uniform: impl FnOnce() -> f64) -> u32 {
        let Lengths { min, max, .. } = self.lengths;
        min + match &self.zipf {
            _ if min == max => 0,
            Some(zipf) => zipf.rank(uniform()) as u32,
            None => below(u64::from(max - min) + 1, uniform()) as u32,
        }
    }
}

/// [`Requests`], ready to draw from.
pub enum RecordPicker {
    Uniform { loaded: u64 },
    Scrambled { zipf: Zipf, slots: u64 },
    Latest(Zipf),
    Hotspot { hot: u64, loaded: u64, hot_share: f64 },
    Exponential { rate: f64 },
}

impl RecordPicker {
    /// `loaded` is at least one.
    pub fn new(requests: Requests, loaded: u64, expected_inserts: u64) -> Self {
        match requests {
            Requests::Uniform => Self::Uniform { loaded },
            // The slots leave room for inserts, so that a record's popularity never changes.
            Requests::Zipfian => Self::Scrambled {
                zipf: Zipf::with_zeta(SCRAMBLED_ITEMS, SCRAMBLED_ZETA),
                slots: loaded + 2 * expected_inserts + 1,
            },
            Requests::Latest => Self::Latest(Zipf::over(loaded)),
            Requests::Hotspot { data_fraction, operation_fraction } => {
                match (loaded as f64 * data_fraction) as u64 {
                    hot if hot == 0 || hot >= loaded => Self::Uniform { loaded },
                    hot => Self::Hotspot { hot, loaded, hot_share: operation_fraction },
                }
            }
            Requests::Exponential { percentile, fraction } => Self::Exponential {
                rate: -(1.0 - percentile / 100.0).ln() / (loaded as f64 * fraction),
            },
        }
    }

    /// The position, in order of insertion, of one of the `present` records.
    pub fn pick(&mut self, present: u64, random: &mut Xoshiro256PlusPlus) -> u64 {
        match self {
            Self::Uniform { loaded } => below(*loaded, random.random()),
            Self::Scrambled { zipf, slots } => loop {
                let slot = scramble(zipf.rank(random.random())) % *slots;
                if slot < present {
                    break slot;
                }
            },
            Self::Latest(zipf) => {
                if zipf.items < present {
                    *zipf = zipf.grown_to(present);
                }
                present - 1 - zipf.rank(random.random())
            }
            Self::Hotspot { hot, loaded, hot_share } => match random.random_bool(*hot_share) {
                true => below(*hot, random.random()),
                false => *hot + below(*loaded - *hot, random.random()),
            },
            Self::Exponential { rate } => {
                // Inverting the distribution cut off at the oldest record needs no redraw.
                let reach = -(-*rate * present as f64).exp_m1();
                let age = -(-random.random::<f64>() * reach).ln_1p() / *rate;
                (present - 1).saturating_sub(age as u64)
            }
        }
    }
}
