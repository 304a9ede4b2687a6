//! The one checksum of every stored byte.

use nvstore_emulator::xxh3;

/// XXH3 of `bytes`, tied to `place`: the same bytes found anywhere else do not match.
///
/// `place` is whatever says where the bytes belong, such as an offset plus a store's salt. It is
/// mixed in afterwards because seeding XXH3 costs a new secret on every long input.
#[inline]
pub fn checksum(bytes: &[u8], place: u64) -> u64 {
    // Lets a fuzzer's changes reach the parsers behind the checksums.
    if cfg!(nvstore_fuzz) {
        return scramble(place ^ 1);
    }
    xxh3(bytes) ^ scramble(place)
}

/// A bijection that spreads every input bit over the output.
#[inline]
pub(crate) fn scramble(word: u64) -> u64 {
    let word = (word ^ word >> 32).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (word ^ word >> 29).wrapping_mul(0xD6E8_FEB8_6659_FD93)
}
