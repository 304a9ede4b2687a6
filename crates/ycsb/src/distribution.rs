//! Draws records and lengths. Zipfian ranks come from the method of Gray and others ("Quickly
//! generating billion-record synthetic databases"), with YCSB's constants.

use crate::error::ensure_within;
use crate::{Error, Lengths, Requests, Result, Share};
use rand::RngExt;
use rand_xoshiro::Xoshiro256PlusPlus;
use serde::{Deserialize, Serialize};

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
        // Beyond this many terms the sum equals its integral to within rounding.
        let summed = items.min(self.items + (1 << 16));
        let integral = |to: u64| (to as f64 + 0.5).powf(1.0 - THETA) / (1.0 - THETA);
        let terms: f64 = (self.items + 1..=summed).map(|item| (item as f64).powf(-THETA)).sum();
        let more =
            if summed < items { terms + (integral(items) - integral(summed)) } else { terms };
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

/// Lengths, each as common as its count.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LengthHistogram {
    /// Each length that occurs, with the sum of its count and all before it.
    cumulative: Vec<(u32, u64)>,
}

impl LengthHistogram {
    /// From lengths of 1 to `limit`, each with its count.
    pub fn new(counts: impl IntoIterator<Item = (u64, u32)>, limit: u32) -> Result<Self> {
        let (mut cumulative, mut total) = (Vec::new(), 0);
        for (length, count) in counts.into_iter().filter(|&(_, count)| count > 0) {
            ensure_within("a length", length, 1..=limit.into())?;
            total += u64::from(count);
            cumulative.push((length as u32, total));
        }
        if total == 0 {
            return Err(Error::Invalid("no length has a count above zero".into()));
        }
        Ok(Self { cumulative })
    }

    /// The shortest length and the longest.
    pub fn bounds(&self) -> Lengths {
        let lengths = || self.cumulative.iter().map(|&(length, _)| length);
        let (min, max) = (lengths().min().unwrap_or(0), lengths().max().unwrap_or(0));
        Lengths { min, max, zipfian: false }
    }

    fn pick(&self, uniform: f64) -> u32 {
        let drawn = below(self.cumulative[self.cumulative.len() - 1].1, uniform);
        self.cumulative[self.cumulative.partition_point(|&(_, sum)| sum <= drawn)].0
    }
}

/// [`Lengths`] or a [`LengthHistogram`], ready to draw from.
#[derive(Debug, Clone)]
pub enum LengthPicker {
    Constant(u32),
    Uniform { min: u32, choices: u64 },
    Zipfian { min: u32, zipf: Zipf },
    Histogram(LengthHistogram),
}

impl LengthPicker {
    pub fn new(Lengths { min, max, zipfian }: Lengths) -> Self {
        match u64::from(max - min) + 1 {
            1 => Self::Constant(min),
            choices if zipfian => Self::Zipfian { min, zipf: Zipf::over(choices) },
            choices => Self::Uniform { min, choices },
        }
    }

    pub fn longest(&self) -> u32 {
        match self {
            Self::Constant(length) => *length,
            Self::Uniform { min, choices } => min + (choices - 1) as u32,
            Self::Zipfian { min, zipf } => min + (zipf.items - 1) as u32,
            Self::Histogram(histogram) => histogram.bounds().max,
        }
    }

    /// The length that a uniform draw stands for. A constant length draws nothing.
    #[inline]
    pub fn pick(&self, uniform: impl FnOnce() -> f64) -> u32 {
        match self {
            Self::Constant(length) => *length,
            varied => varied.pick_varied(uniform()),
        }
    }

    fn pick_varied(&self, uniform: f64) -> u32 {
        match self {
            Self::Constant(length) => *length,
            Self::Uniform { min, choices } => min + below(*choices, uniform) as u32,
            Self::Zipfian { min, zipf } => min + zipf.rank(uniform) as u32,
            Self::Histogram(histogram) => histogram.pick(uniform),
        }
    }
}

/// [`Requests`], ready to draw from.
#[derive(Clone)]
pub enum RecordPicker {
    Sequential { next: u64, step: u64, loaded: u64 },
    Uniform { loaded: u64 },
    Scrambled { zipf: Zipf, slots: u64 },
    Latest(Zipf),
    Hotspot { hot: u64, loaded: u64, hot_share: f64 },
    Exponential { rate: f64 },
}

impl RecordPicker {
    /// `loaded` is at least one. A zipfian has `room` more slots, for records yet to be inserted.
    pub fn new(requests: Requests, loaded: u64, room: u64) -> Self {
        match requests {
            Requests::Uniform => Self::Uniform { loaded },
            Requests::Sequential => Self::Sequential { next: 0, step: 1, loaded },
            // The slots leave room for inserts, so that a record's popularity never changes.
            Requests::Zipfian => Self::Scrambled {
                zipf: Zipf::with_zeta(SCRAMBLED_ITEMS, SCRAMBLED_ZETA),
                slots: loaded + room + 1,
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

    /// For one of several threads that go through the same records.
    pub fn in_turns(self, share: Share) -> Self {
        let Self::Sequential { loaded, .. } = self else { return self };
        Self::Sequential { next: u64::from(share.index) % loaded, step: share.count.into(), loaded }
    }

    /// The position, in order of insertion, of one of the `present` records.
    pub fn pick(&mut self, present: u64, random: &mut Xoshiro256PlusPlus) -> u64 {
        match self {
            Self::Uniform { loaded } => below(*loaded, random.random()),
            Self::Sequential { next, step, loaded } => {
                std::mem::replace(next, (*next + *step) % *loaded)
            }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_sum_agrees_with_the_one_that_ycsb_publishes() {
        assert!((Zipf::over(SCRAMBLED_ITEMS).zeta - SCRAMBLED_ZETA).abs() < 1e-8);
    }
}
