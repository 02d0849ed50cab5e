//! A database's encoding, where that isn't UTF-8, converted by the client.
//!
//! A server that converts gives up a whole query, or a slot's stream for good, at the first
//! character with no UTF-8 form. Here such a character spoils only its own value. The table comes
//! from the server, so every other value is exactly what the server would have sent.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use postroom_model::Value;

/// Stands for a character with no UTF-8 form. No UTF-8 text holds this byte.
const NO_CHARACTER: u8 = 0xFF;
/// Its bytes mean whatever their writer meant, so they are taken for UTF-8.
const UNDECLARED: &str = "SQL_ASCII";
/// Every encoding of several bytes that a server can have is an EUC, in which these begin the longer forms.
const EUC_SECOND_SET: u8 = 0x8E;
const EUC_THIRD_SET: u8 = 0x8F;

static LEARNT: Mutex<BTreeMap<String, Arc<Charset>>> = Mutex::new(BTreeMap::new());

#[derive(Debug)]
pub struct Charset {
    name: String,
    max_char_bytes: usize,
    to_utf8: HashMap<Vec<u8>, String>,
    from_utf8: HashMap<String, Vec<u8>>,
}

impl Charset {
    pub const NAME_SQL: &str = "SELECT getdatabaseencoding()";

    /// Its one value is the length of the longest character, and then each character's two forms.
    pub const TABLE_SQL: &str = r"DO $$ DECLARE
        encoding name := getdatabaseencoding();
        longest int := pg_encoding_max_length(pg_char_to_encoding(encoding));
        words text[] := ARRAY[longest::text];
        code text;
    BEGIN
        FOR code IN
            WITH high (byte) AS (SELECT to_hex(n) FROM generate_series(161, 254) n),
                 pair (bytes) AS (SELECT a.byte || b.byte FROM high a, high b)
            SELECT to_hex(n) FROM generate_series(128, 255) n WHERE longest = 1 AND encoding <> 'SQL_ASCII'
            UNION ALL SELECT '8e' || byte FROM high WHERE longest = 3
            UNION ALL SELECT prefix || bytes FROM pair, unnest(CASE longest WHEN 1 THEN '{}' WHEN 4
                THEN ARRAY['', '8ea1', '8ea2', '8ea3', '8ea4', '8ea5', '8ea6', '8ea7'] ELSE ARRAY['', '8f'] END) prefix
        LOOP
            BEGIN
                words := words || (code || ':' || encode(convert(decode(code, 'hex'), encoding, 'UTF8'), 'hex'));
            EXCEPTION WHEN data_exception THEN NULL;
            END;
        END LOOP;
        PERFORM set_config('postroom.charset', array_to_string(words, ' '), true);
    END $$; SELECT current_setting('postroom.charset')";

    pub fn is_needed_for(name: &str) -> bool {
        name != "UTF8"
    }

    /// The encoding of this name, if this process has learnt it.
    pub fn known(name: &str) -> Option<Arc<Self>> {
        LEARNT.lock().unwrap_or_else(PoisonError::into_inner).get(name).cloned()
    }

    /// From the answer to [`Self::TABLE_SQL`]. `None` if that is malformed.
    pub fn learn(name: &str, table: &str) -> Option<Arc<Self>> {
        let mut words = table.split(' ');
        let max_char_bytes = words.next()?.parse().ok()?;
        let pair = |word: &str| {
            let (own, utf8) = word.split_once(':')?;
            Some((hex::decode(own).ok()?, String::from_utf8(hex::decode(utf8).ok()?).ok()?))
        };
        let pairs = words.map(pair).collect::<Option<Vec<_>>>()?;
        // Of two codes for one character, the first is the usual one.
        let from_utf8 = pairs.iter().rev().map(|(own, utf8)| (utf8.clone(), own.clone())).collect();
        let to_utf8 = pairs.into_iter().collect();
        let charset = Arc::new(Self { name: name.to_owned(), max_char_bytes, to_utf8, from_utf8 });
        LEARNT
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(name.to_owned(), charset.clone());
        Some(charset)
    }

    /// Whether the server can hold a character that has no UTF-8 form.
    pub fn has_gaps(&self) -> bool {
        self.max_char_bytes > 1 || self.to_utf8.len() < 128
    }

    /// The result is valid UTF-8 exactly if each character has such a form.
    pub fn decode(&self, text: Bytes) -> Bytes {
        if text.is_ascii() || self.name == UNDECLARED {
            return text;
        }
        let (mut utf8, mut rest) = (Vec::with_capacity(text.len() + text.len() / 4), &text[..]);
        while let Some(&first) = rest.first() {
            let (own, after) = rest.split_at(self.char_bytes(first).min(rest.len()));
            if first.is_ascii() {
                utf8.push(first);
            } else {
                utf8.extend_from_slice(
                    self.to_utf8.get(own).map_or(&[NO_CHARACTER], |it| it.as_bytes()),
                );
            }
            rest = after;
        }
        utf8.into()
    }

    pub(crate) fn decode_value(&self, value: &mut Value) {
        if let Value::Text(text) = value {
            *text = self.decode(std::mem::take(text));
        }
    }

    /// Fails with the first character that the encoding lacks.
    pub(crate) fn encode<'t>(&self, text: &'t str) -> Result<Cow<'t, [u8]>, char> {
        if text.is_ascii() || self.name == UNDECLARED {
            return Ok(text.as_bytes().into());
        }
        let mut own = Vec::with_capacity(text.len());
        for (at, character) in text.char_indices() {
            let utf8 = &text[at..at + character.len_utf8()];
            let code = self.from_utf8.get(utf8).map(Vec::as_slice);
            own.extend_from_slice(
                code.or(character.is_ascii().then_some(utf8.as_bytes())).ok_or(character)?,
            );
        }
        Ok(own.into())
    }

    fn char_bytes(&self, first: u8) -> usize {
        match (first, self.max_char_bytes) {
            (..0x80, _) | (_, 1) => 1,
            (EUC_SECOND_SET, 4) => 4,
            (EUC_THIRD_SET, 3..) => 3,
            _ => 2,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_character_with_no_utf8_form_spoils_no_other() {
        let charset = Charset::learn("a test's EUC", "3 a4a2:e38182 8fb0a1:e4b882").unwrap();
        let decoded =
            charset.decode(Bytes::from_static(b"a\xa4\xa2\xa9\xa4\xa4\xa2\x8f\xb0\xa1\xa4"));
        assert_eq!(String::from_utf8_lossy(&decoded), "aあ\u{fffd}あ丂\u{fffd}");
        assert_eq!(charset.encode("aあ").as_deref(), Ok(&b"a\xa4\xa2"[..]));
        assert_eq!(charset.encode("aé"), Err('é'));
    }
}
