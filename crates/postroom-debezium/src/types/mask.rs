//! The `column.mask.*` and `column.truncate.*` options.

use bytes::Bytes;
use postroom_model::{TableColumn, TypeKind};
use sha2::Digest;

use super::{Declared, HEADER_BYTES, base_of};
use crate::Error;
use crate::config::Scope;
use crate::connect::{Datum, Kind, Schema};
use crate::error::Result;
use crate::java::{Pattern, serialize_string};

/// More asterisks than a record could hold are a slip.
const MAX_MASK_CHARS: usize = 1 << 20;

#[derive(Clone)]
pub(crate) enum Mask {
    /// In UTF-16 units, as Java counts.
    Truncate(usize),
    Replace(Bytes),
    Hash {
        digest: fn(&[u8]) -> String,
        salt: String,
        is_v2: bool,
        max_chars: usize,
    },
}

/// The first rule that matches a column applies.
#[derive(Clone)]
pub(crate) struct Masks(Vec<(Vec<Pattern>, Mask)>);

impl Masks {
    pub(crate) fn read(options: &Scope<'_>) -> Result<Self> {
        let mut rules = Vec::new();
        let hashes = "column.mask.hash.";
        for prefix in ["column.truncate.to.", "column.mask.with.", hashes] {
            let mut found = options.under(prefix);
            found.sort_by_key(|(rest, _)| rest.starts_with("v2."));
            for (rest, _) in found {
                let option = format!("{prefix}{rest}");
                let chars = rest.strip_suffix(".chars").and_then(|count| count.parse().ok());
                let mask = match chars {
                    _ if prefix == hashes => Mask::hash(rest),
                    Some(chars) if prefix.contains("truncate") => Some(Mask::Truncate(chars)),
                    Some(chars @ ..=MAX_MASK_CHARS) => {
                        Some(Mask::Replace("*".repeat(chars).into()))
                    }
                    _ => None,
                };
                // Unlike other unknown options, this is refused: ignoring it would expose the column.
                let mask = mask.ok_or_else(|| {
                    options.invalid(&option, "it is no mask that postroom has").with_help(
                        "use column.truncate.to.N.chars, column.mask.with.N.chars, or \
                         column.mask.hash[.v2].ALGORITHM.with.salt.SALT with MD5, SHA-1 or SHA-2",
                    )
                })?;
                rules.push((options.patterns(&option)?, mask));
            }
        }
        Ok(Self(rules))
    }

    /// What the config asks for the column with this qualified name, whatever its type.
    pub(crate) fn rule(&self, name: &str) -> Result<Option<&Mask>> {
        let mut rules = self.0.iter().map(|(names, mask)| {
            Pattern::any_matches(names, name).map(|matches| matches.then_some(mask))
        });
        rules.find_map(Result::transpose).transpose().map_err(|error| error.within("a mask"))
    }

    /// The mask of the column with this qualified name, which is also noted in its schema.
    pub(crate) fn of(
        &self,
        name: &str,
        (column, declared): (&TableColumn, Option<&Declared>),
        schema: &mut Schema,
    ) -> Result<Option<Mask>> {
        let Some(mask) = self.rule(name)? else { return Ok(None) };
        let (length, is_text) = declared.map_or_else(
            || measure(column),
            |declared| {
                let length = declared.length.and_then(|length| usize::try_from(length).ok());
                (length.unwrap_or(usize::MAX), declared.is_text())
            },
        );
        if let Mask::Truncate(chars) = mask {
            let is_text = matches!(schema.kind, Kind::String | Kind::Bytes);
            if length == usize::MAX && !is_text {
                return Err(Error::new(
                    "column.truncate.to names it, but it holds no text or bytes",
                ));
            }
            if length <= *chars {
                return Ok(None);
            }
            schema.parameters.push(("truncateLength", chars.to_string()));
            return Ok(Some(mask.clone()));
        }
        schema.parameters.push(("masked", "true".to_owned()));
        if !is_text {
            tracing::warn!("column {name} is not masked: as in Debezium, masks apply only to text");
            return Ok(None);
        }
        let mut mask = mask.clone();
        if let Mask::Hash { max_chars, .. } = &mut mask {
            *max_chars = length;
        }
        Ok(Some(mask))
    }
}

/// The length that PostgreSQL's driver gives a column, and whether it holds characters.
fn measure(column: &TableColumn) -> (usize, bool) {
    let (data_type, modifier) = base_of(&column.data_type, column.type_modifier);
    let length = match data_type.name.as_str() {
        "varchar" | "bpchar" => usize::try_from(modifier - HEADER_BYTES).unwrap_or(usize::MAX),
        "char" | "bool" => 1,
        "int2" => 5,
        "int4" => 10,
        "int8" => 19,
        _ => usize::MAX,
    };
    let is_text = ["text", "varchar", "bpchar", "char", "name"].contains(&data_type.name.as_str())
        || matches!(data_type.kind, TypeKind::Enum { .. });
    (length, is_text)
}

impl Mask {
    /// From `[v2.]ALGORITHM.with.salt.SALT`.
    fn hash(name: &str) -> Option<Self> {
        fn hex_of<D: Digest>(bytes: &[u8]) -> String {
            hex::encode(D::digest(bytes))
        }
        let (algorithm, salt) =
            name.strip_prefix("v2.").unwrap_or(name).split_once(".with.salt.")?;
        let digest = match algorithm.to_ascii_uppercase().replace('-', "").as_str() {
            "MD5" => hex_of::<md5::Md5>,
            "SHA" | "SHA1" => hex_of::<sha1::Sha1>,
            "SHA224" => hex_of::<sha2::Sha224>,
            "SHA256" => hex_of::<sha2::Sha256>,
            "SHA384" => hex_of::<sha2::Sha384>,
            "SHA512" => hex_of::<sha2::Sha512>,
            _ => return None,
        };
        let is_v2 = name.starts_with("v2.");
        Some(Self::Hash { digest, salt: salt.to_owned(), is_v2, max_chars: usize::MAX })
    }

    pub(crate) fn apply(&self, value: Datum) -> Datum {
        match (self, value) {
            (Self::Replace(mask), _) => Datum::Text(mask.clone()),
            (Self::Truncate(max), Datum::Bytes(bytes)) => {
                Datum::Bytes(bytes.slice(..bytes.len().min(*max)))
            }
            (Self::Truncate(max), Datum::Text(text)) => {
                let units = |byte: u8| match byte {
                    0x80..0xc0 => 0,
                    0xf0.. => 2,
                    _ => 1,
                };
                let mut count = 0;
                let fits = |byte: &&u8| {
                    count += units(**byte);
                    count <= *max
                };
                let length = text.iter().take_while(fits).count();
                Datum::Text(text.slice(..length))
            }
            (Self::Hash { digest, salt, is_v2, max_chars }, Datum::Text(text)) => {
                let input = if *is_v2 {
                    text.into()
                } else {
                    serialize_string(&String::from_utf8_lossy(&text))
                };
                let mut hash = digest(&[salt.as_bytes(), &input].concat());
                hash.truncate(*max_chars);
                Datum::text(hash)
            }
            (_, other) => other,
        }
    }
}
