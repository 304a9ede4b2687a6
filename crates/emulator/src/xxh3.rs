//! XXH3, with AVX-512 for long inputs where the processor has it.
//!
//! The library stops at AVX2, which takes three times the instructions for a node or a kilobyte.

use twox_hash::XxHash3_64;

/// The 64-bit XXH3 of `bytes`, with no seed.
#[inline]
pub fn xxh3(bytes: &[u8]) -> u64 {
    #[cfg(target_arch = "x86_64")]
    if bytes.len() >= wide::SHORTEST
        && let Some(secret) = &*wide::SECRET
    {
        // SAFETY: there is a secret only if the processor has the features.
        return unsafe { wide::hash(secret, bytes) };
    }
    XxHash3_64::oneshot(bytes)
}

#[cfg(target_arch = "x86_64")]
mod wide {
    use std::arch::x86_64::*;
    use std::sync::LazyLock;
    use twox_hash::xxhash3_64::SecretBuffer;

    /// Shorter inputs have other algorithms.
    pub const SHORTEST: usize = 241;

    type Stripe = [u8; 64];

    const STRIPES: usize = 16;

    const PRIMES_32: [u64; 3] = [0x9E37_79B1, 0x85EB_CA77, 0xC2B2_AE3D];
    const PRIMES_64: [u64; 5] = [
        0x9E37_79B1_85EB_CA87,
        0xC2B2_AE3D_27D4_EB4F,
        0x1656_67B1_9E37_79F9,
        0x85EB_CA77_C2B2_AE63,
        0x27D4_EB2F_1656_67C5,
    ];
    const AVALANCHE: u64 = 0x1656_6791_9E37_79F9;

    /// Each part of the default secret that the algorithm uses, in a line of its own.
    #[repr(C, align(64))]
    pub struct Secret {
        stripes: [Stripe; STRIPES],
        last: Stripe,
        merge: Stripe,
        scramble: Stripe,
        start: [u64; 8],
    }

    /// VBMI2 came with the processors that no longer slow their clock for wide vectors.
    pub static SECRET: LazyLock<Option<Secret>> = LazyLock::new(|| {
        let has_features = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vbmi2");
        let bytes = SecretBuffer::default().into_secret();
        let at = |start: usize| std::array::from_fn(|index| bytes[start + index]);
        let ([a1, a2, a3], [b1, b2, b3, b4, b5]) = (PRIMES_32, PRIMES_64);
        has_features.then(|| Secret {
            stripes: std::array::from_fn(|stripe| at(8 * stripe)),
            last: at(121),
            merge: at(11),
            scramble: at(128),
            start: [a3, b1, b2, b3, b4, a2, b5, a1],
        })
    });

    /// The sums of one block. The algorithm adds each word to its neighbour's lane; one swap at the
    /// end does that for all.
    #[derive(Clone, Copy)]
    struct Sums {
        products: __m512i,
        words: __m512i,
    }

    impl Sums {
        #[inline]
        #[target_feature(enable = "avx512f")]
        fn with(self, stripe: &Stripe, secret: &Stripe) -> Self {
            let words = load(stripe);
            let keyed = _mm512_xor_si512(words, load(secret));
            let products = _mm512_mul_epu32(keyed, _mm512_srli_epi64::<32>(keyed));
            Self {
                products: _mm512_add_epi64(self.products, products),
                words: _mm512_add_epi64(self.words, words),
            }
        }

        #[inline]
        #[target_feature(enable = "avx512f")]
        fn total(self) -> __m512i {
            _mm512_add_epi64(self.products, _mm512_shuffle_epi32::<_MM_PERM_BADC>(self.words))
        }
    }

    #[target_feature(enable = "avx512f,avx512dq")]
    pub fn hash(secret: &Secret, bytes: &[u8]) -> u64 {
        let Some(last) = bytes.last_chunk() else { unreachable!("the input is long") };
        let (blocks, rest) = bytes[..bytes.len() - 1].as_chunks().0.as_chunks::<STRIPES>();
        let sums = |products| Sums { products, words: _mm512_setzero_si512() };
        // SAFETY: both are 64 bytes of integers.
        let mut lanes = unsafe { std::mem::transmute::<[u64; 8], __m512i>(secret.start) };
        for block in blocks {
            let stripes = block.iter().zip(&secret.stripes);
            let block = stripes.fold(sums(_mm512_setzero_si512()), |all, (a, b)| all.with(a, b));
            lanes = _mm512_add_epi64(lanes, block.total());
            lanes = _mm512_xor_si512(lanes, _mm512_srli_epi64::<47>(lanes));
            lanes = _mm512_xor_si512(lanes, load(&secret.scramble));
            lanes = _mm512_mullo_epi64(lanes, _mm512_set1_epi64(PRIMES_32[0].cast_signed()));
        }
        let mut all = sums(lanes).with(last, &secret.last);
        // A fixed count, so that the loop is unrolled.
        for (index, secret) in secret.stripes[..STRIPES - 1].iter().enumerate() {
            let Some(stripe) = rest.get(index) else { break };
            all = all.with(stripe, secret);
        }
        let lanes = _mm512_xor_si512(all.total(), load(&secret.merge));
        // SAFETY: as above.
        let pairs = unsafe { std::mem::transmute::<__m512i, [[u64; 2]; 4]>(lanes) };
        let start = (bytes.len() as u64).wrapping_mul(PRIMES_64[0]);
        let products = pairs.map(|[one, other]| u128::from(one) * u128::from(other));
        let folded = products.map(|product| product as u64 ^ (product >> u64::BITS) as u64);
        let sum = folded.into_iter().fold(start, u64::wrapping_add);
        let sum = (sum ^ sum >> 37).wrapping_mul(AVALANCHE);
        sum ^ sum >> 32
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    fn load(stripe: &Stripe) -> __m512i {
        // SAFETY: a stripe is as long as a vector, and the load may be unaligned.
        unsafe { _mm512_loadu_si512(stripe.as_ptr().cast()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_length_and_alignment_gives_what_the_library_gives() {
        let bytes = Vec::from_iter((0..70_000u32).map(|at| xxh3(&at.to_le_bytes()) as u8));
        for len in (0..3200).chain([65_535, 65_536, 65_537]) {
            let part = &bytes[len % 67..][..len];
            assert_eq!(xxh3(part), XxHash3_64::oneshot(part), "{len} bytes");
        }
    }
}
