//! The fixed-width start of a key.

use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

const BYTES: usize = 7;

/// Seven bytes, then how many there were, up to eight. Heads that differ are ordered as their keys.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    FromBytes,
    IntoBytes,
    Immutable,
    KnownLayout,
    Unaligned,
)]
#[repr(transparent)]
pub struct Head(U64);

impl Head {
    /// The head of what follows a node's prefix.
    #[inline]
    pub fn of(suffix: &[u8]) -> Self {
        let word = match suffix.first_chunk() {
            Some(&bytes) => u64::from_be_bytes(bytes) & !0xFF,
            // Two loads that may overlap, in place of a loop or a call.
            None => match (suffix.first_chunk(), suffix.last_chunk()) {
                (Some(&first), Some(&last)) => {
                    let [first, last] =
                        [first, last].map(|half| u64::from(u32::from_be_bytes(half)));
                    first << 32 | last << (64 - 8 * suffix.len())
                }
                _ => {
                    (0..3).filter_map(|at| Some(u64::from(*suffix.get(at)?) << (56 - 8 * at))).sum()
                }
            },
        };
        Self(U64::new(word | suffix.len().min(BYTES + 1) as u64))
    }

    /// The head of a key in a node with this prefix and blur, if it starts with the prefix.
    #[inline(always)]
    pub fn after_prefix(key: &[u8], prefix: &[u8], blur: u8) -> Option<Self> {
        let (start, suffix) = key.split_at_checked(prefix.len())?;
        are_equal(start, prefix).then(|| Self::of(suffix).blurred(blur))
    }

    #[inline]
    pub fn from_bits(bits: u64) -> Self {
        Self(U64::new(bits))
    }

    /// A number that is ordered as the head is.
    #[inline]
    pub fn to_bits(self) -> u64 {
        self.0.get()
    }

    /// The head with its low `bits` cleared. It is then good only for comparing with others so blurred.
    #[inline]
    pub fn blurred(self, bits: u8) -> Self {
        Self::from_bits(self.to_bits() & u64::MAX.wrapping_shl(bits.into()))
    }

    /// Whether it holds all of the suffix, so that equal heads mean equal keys.
    #[inline]
    pub fn is_whole(self) -> bool {
        self.len() <= BYTES
    }

    /// The head of the same key, once the prefix has lost `dropped` from its end.
    pub fn after_dropping(self, dropped: &[u8]) -> Self {
        let mut suffix = [0; 2 * (BYTES + 1)];
        let kept = dropped.len().min(BYTES + 1);
        suffix[..kept].copy_from_slice(&dropped[..kept]);
        suffix[kept..][..BYTES + 1].copy_from_slice(&self.0.get().to_be_bytes());
        Self::of(&suffix[..kept + self.len().min(BYTES + 1)])
    }

    /// The same for a blurred head, whose length is lost. The result has to be blurred again.
    pub fn blurred_after_dropping(self, dropped: &[u8]) -> Self {
        Self::from_bits(self.to_bits() | (BYTES + 1) as u64).after_dropping(dropped)
    }

    /// How many leading bytes two heads share.
    pub fn shared_bytes(self, other: Self) -> usize {
        (self.0.get() ^ other.0.get()).leading_zeros() as usize / 8
    }

    #[inline]
    fn len(self) -> usize {
        usize::from(self.0.get() as u8)
    }
}

/// Compares a few bytes with as many others, with no call.
#[inline(always)]
fn are_equal(one: &[u8], other: &[u8]) -> bool {
    match (one.last_chunk::<8>(), other.last_chunk()) {
        (Some(last), Some(other_last)) => {
            let mut words = one.as_chunks::<8>().0.iter().zip(other.as_chunks().0);
            last == other_last && words.all(|(word, other_word)| word == other_word)
        }
        _ => Head::of(one) == Head::of(other),
    }
}

/// How many leading bytes two keys share.
pub fn shared_len(one: &[u8], other: &[u8]) -> usize {
    one.iter().zip(other).take_while(|(one, other)| one == other).count()
}
