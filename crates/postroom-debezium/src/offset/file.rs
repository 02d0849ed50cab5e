//! The file of Connect's `FileOffsetBackingStore`: a serialized `HashMap<byte[], byte[]>`.

/// The stream's header, the class `HashMap` with its two fields, and a load factor of 0.75.
const MAP: &[u8] = b"\xac\xed\0\x05sr\0\x11java.util.HashMap\x05\x07\xda\xc1\xc3\x16\x60\xd1\x03\
    \0\x02F\0\x0aloadFactorI\0\x09thresholdxp\x3f\x40\0\0";
/// Begins the numbers of buckets and of entries.
const COUNTS: &[u8] = b"w\x08";
/// The first array describes its class, and the others refer to that.
const FIRST_ARRAY: &[u8] = b"ur\0\x02[B\xac\xf3\x17\xf8\x06\x08\x54\xe0\x02\0\0xp";
const ARRAY: &[u8] = b"uq\0\x7e\0\x02";
const NULL: &[u8] = b"p";
const END: &[u8] = b"x";

/// A key and its value.
pub(super) type Entry<'a> = (&'a [u8], Option<&'a [u8]>);

/// `None` if this is no such file. Connect takes an empty file for an empty map.
pub(super) fn entries(file: &[u8]) -> Option<Vec<Entry<'_>>> {
    let mut entries = Vec::new();
    if file.is_empty() {
        return Some(entries);
    }
    let mut rest = file.strip_prefix(MAP)?.get(4..)?.strip_prefix(COUNTS)?.get(8..)?;
    while rest != END {
        let (key, after) = array(rest)?;
        let (value, after) = match after.strip_prefix(NULL) {
            Some(after) => (None, after),
            None => array(after).map(|(value, after)| (Some(value), after))?,
        };
        entries.push((key, value));
        rest = after;
    }
    Some(entries)
}

/// Also gives what follows it.
fn array(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let bytes = bytes.strip_prefix(ARRAY).or(bytes.strip_prefix(FIRST_ARRAY))?;
    let (length, rest) = bytes.split_first_chunk()?;
    rest.split_at_checked(u32::from_be_bytes(*length) as usize)
}

pub(super) fn write(entries: &[Entry<'_>]) -> Vec<u8> {
    let number = |number: usize| (number as u32).to_be_bytes();
    // Java works out the threshold and the buckets again as it reads.
    let mut file = [MAP, &number(12), COUNTS, &number(16), &number(entries.len())].concat();
    let arrays = entries.iter().flat_map(|(key, value)| [Some(*key), *value]);
    for (index, array) in arrays.enumerate() {
        let class = if index == 0 { FIRST_ARRAY } else { ARRAY };
        file.extend(array.map_or(NULL.to_vec(), |it| [class, &number(it.len()), it].concat()));
    }
    [&file, END].concat()
}
