//! Which partition a key goes to. librdkafka decides that; this only predicts it.

/// The partition that Java's producer picks.
pub(super) fn of_key(key: &[u8], partitions: usize) -> Option<usize> {
    ((murmur2(key) & 0x7fff_ffff) as usize).checked_rem(partitions)
}

/// MurmurHash2, with Kafka's seed.
fn murmur2(data: &[u8]) -> u32 {
    const MULTIPLIER: u32 = 0x5bd1_e995;
    let (words, tail) = data.as_chunks::<4>();
    let mut hash = words.iter().fold(0x9747_b28c ^ data.len() as u32, |hash: u32, word| {
        let word = u32::from_le_bytes(*word).wrapping_mul(MULTIPLIER);
        hash.wrapping_mul(MULTIPLIER) ^ (word ^ word >> 24).wrapping_mul(MULTIPLIER)
    });
    if !tail.is_empty() {
        let tail = tail.iter().rev().fold(0, |word, byte| word << 8 | u32::from(*byte));
        hash = (hash ^ tail).wrapping_mul(MULTIPLIER);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(MULTIPLIER);
    hash ^ hash >> 15
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_javas_producer() {
        for (key, hash, partition) in [
            ("o-1", 747_680_922, 6),
            ("\"o-1\"", 697_609_156, 4),
            ("{\"id\":1}", -56_768_732, 0),
            ("", 275_646_681, 9),
        ] {
            assert_eq!(murmur2(key.as_bytes()).cast_signed(), hash);
            assert_eq!(of_key(key.as_bytes(), 12), Some(partition));
        }
    }
}
