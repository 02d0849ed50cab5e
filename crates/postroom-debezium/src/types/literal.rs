//! The text forms of arrays and of hstore.

use bytes::Bytes;

/// The elements in storage order, whatever the array's dimensions and bounds.
pub(super) fn array(text: &Bytes, separator: u8) -> Option<Vec<Option<Bytes>>> {
    let mut at = text.iter().position(|byte| *byte == b'{')?;
    let mut elements = Vec::new();
    while let Some(&byte) = text.get(at) {
        if byte == b'{' || byte == b'}' || byte == separator {
            at += 1;
        } else {
            elements.push(element(text, &mut at, &[separator, b'}'])?);
        }
    }
    Some(elements)
}

/// From `"a"=>"1", "b"=>NULL`.
pub(super) fn hstore(text: &Bytes) -> Option<Vec<(Bytes, Option<Bytes>)>> {
    let mut at = 0;
    let mut entries = Vec::new();
    while at < text.len() {
        let key = element(text, &mut at, b"=")??;
        at += "=>".len();
        entries.push((key, element(text, &mut at, b",")?));
        at += ", ".len();
    }
    Some(entries)
}

/// Reads a quoted string, or a bare one up to any of `ends`. The inner `None` is a NULL.
fn element(text: &Bytes, at: &mut usize, ends: &[u8]) -> Option<Option<Bytes>> {
    let start = *at;
    if *text.get(start)? != b'"' {
        *at += text[start..].iter().take_while(|byte| !ends.contains(byte)).count();
        return Some(Some(text.slice(start..*at)).filter(|bare| bare != "NULL"));
    }
    let mut unquoted = Vec::new();
    loop {
        *at += 1;
        match *text.get(*at)? {
            b'"' => break,
            b'\\' => {
                *at += 1;
                unquoted.push(*text.get(*at)?);
            }
            byte => unquoted.push(byte),
        }
    }
    *at += 1;
    Some(Some(unquoted.into()))
}
