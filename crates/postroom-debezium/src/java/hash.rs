//! The hashes by which `PartitionRouting` places a record.

use num_bigint::Sign;

use crate::connect::Decimal;

/// `String.hashCode`.
pub(crate) fn hash_text(text: &[u8]) -> u32 {
    polynomial(String::from_utf8_lossy(text).encode_utf16().map(u32::from))
}

/// `Long.hashCode`, and that of a `Double`'s bits.
pub(crate) fn hash_long(bits: u64) -> u32 {
    (bits ^ bits >> 32) as u32
}

/// `BigDecimal.hashCode`.
pub(crate) fn hash_decimal(decimal: &Decimal) -> u32 {
    let (sign, words) = decimal.unscaled.to_u32_digits();
    let magnitude = polynomial(words.into_iter().rev());
    let unscaled = if sign == Sign::Minus { magnitude.wrapping_neg() } else { magnitude };
    polynomial([unscaled, decimal.scale.cast_unsigned()])
}

fn polynomial(terms: impl IntoIterator<Item = u32>) -> u32 {
    terms.into_iter().fold(0, |hash, term| hash.wrapping_mul(31).wrapping_add(term))
}

/// Debezium's MurmurHash3. It is a draft of the 128-bit hash, whose constants change from block to
/// block, so no library of the final one gives it. Bytes after the last whole block have a sign.
pub(crate) fn murmur(bytes: &[u8]) -> u32 {
    const SEED: u64 = 9001;
    let (mut h1, mut h2) = (0x9368_e53c_2f6a_f274 ^ SEED, 0x586d_cd20_8f7c_d3fd ^ SEED);
    let (mut c1, mut c2) = (0x87c3_7b91_1142_53d5_u64, 0x4cf5_ad43_2745_937f_u64);
    for block in bytes.chunks(16) {
        let mut words = [0_u64; 2];
        for (at, &byte) in block.iter().enumerate() {
            let wide = match block.len() {
                16 => u64::from(byte),
                _ => i64::from(byte.cast_signed()).cast_unsigned(),
            };
            words[at / 8] ^= wide << (at % 8 * 8);
        }
        h1 = (h1 ^ words[0].wrapping_mul(c1).rotate_left(23).wrapping_mul(c2)).wrapping_add(h2);
        h2 = h2.rotate_left(41) ^ words[1].wrapping_mul(c2).rotate_left(23).wrapping_mul(c1);
        h2 = h2.wrapping_add(h1);
        h1 = h1.wrapping_mul(3).wrapping_add(0x52dc_e729);
        h2 = h2.wrapping_mul(3).wrapping_add(0x3849_5ab5);
        c1 = c1.wrapping_mul(5).wrapping_add(0x7b7d_159c);
        c2 = c2.wrapping_mul(5).wrapping_add(0x6bce_6396);
    }
    h2 ^= bytes.len() as u64;
    h1 = h1.wrapping_add(h2);
    h2 = h2.wrapping_add(h1);
    let avalanche = |hash: u64| {
        let hash = (hash ^ hash >> 33).wrapping_mul(0xff51_afd7_ed55_8ccd);
        let hash = (hash ^ hash >> 33).wrapping_mul(0xc4ce_b9fe_1a85_ec53);
        hash ^ hash >> 33
    };
    (avalanche(h1).wrapping_add(avalanche(h2)) >> 32) as u32
}
