//! The messages of the decoderbufs plugin, turned into those that pgoutput would have sent.
//!
//! The plugin names the table and its columns in every change, so a [`Relation`] is made up
//! whenever they differ from the last change's. It has no oids for tables and no word on replica
//! identity: the oids here only number the tables of one stream, and no column is marked as a key.

mod proto;
mod text;

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use postroom_model::{Change, Column, Relation, Row};
use prost::Message as _;

use self::proto::{Declaration, Field, RowMessage};
use crate::{Charset, Error, Lsn, Message};

#[derive(Default)]
pub(crate) struct Decoder {
    layouts: HashMap<Vec<u8>, Layout>,
    /// The change that follows the relation just given.
    pub(crate) queued: Option<Message>,
    /// The plugin sends text as the server holds it.
    charset: Option<Arc<Charset>>,
}

/// Copied, since a slice of a message would keep the whole read buffer alive.
#[derive(Default)]
struct Layout {
    oid: u32,
    columns: Vec<(Vec<u8>, u32)>,
    declarations: Vec<Vec<u8>>,
}

impl Decoder {
    pub(crate) fn new(charset: Option<Arc<Charset>>) -> Self {
        Self { charset, ..Self::default() }
    }

    /// `None` for an update or a delete in a table with no replica identity, which comes empty.
    pub(crate) fn decode(
        &mut self,
        body: Bytes,
        lsn: Lsn,
        max_value_bytes: usize,
    ) -> Result<Option<Message>, Error> {
        let mut message = RowMessage::decode(body).map_err(malformed)?;
        match message.operation {
            Some(proto::BEGIN) => {
                let RowMessage { xid, commit_time_us, .. } = message;
                return Ok(Some(Message::Begin { xid, lsn, commit_lsn: Lsn(0), commit_time_us }));
            }
            Some(proto::COMMIT) => {
                return Ok(Some(Message::Commit { commit_lsn: Lsn(0), end_lsn: lsn }));
            }
            Some(proto::INSERT | proto::UPDATE | proto::DELETE) => {}
            _ => return Err(malformed("its operation is unknown")),
        }
        if message.new_row.is_empty() && message.old_row.is_empty() {
            return Ok(None);
        }
        if let Some(charset) = &self.charset {
            let fields = message.new_row.iter_mut().chain(&mut message.old_row);
            for name in fields.map(|field| &mut field.name).chain([&mut message.table]) {
                *name = charset.decode(std::mem::take(name));
            }
        }
        let (relation_oid, relation) = self.place(&message)?;
        let value = |field| {
            let mut value = text::value(field, max_value_bytes)?;
            self.charset.iter().for_each(|charset| charset.decode_value(&mut value));
            Ok(value)
        };
        let row =
            |fields: Vec<Field>| fields.into_iter().map(value).collect::<Result<Row, Error>>();
        let (before, after) = (row(message.old_row)?, row(message.new_row)?);
        let change = match message.operation {
            Some(proto::INSERT) => Change::Insert { after },
            Some(proto::UPDATE) => {
                Change::Update { before: Some(before).filter(|row| !row.is_empty()), after }
            }
            _ => Change::Delete { before },
        };
        let change = Message::Change { relation_oid, lsn, change };
        let Some(relation) = relation else { return Ok(Some(change)) };
        self.queued = Some(change);
        Ok(Some(Message::Relation(relation)))
    }

    /// The table's number, and its description if that is news.
    fn place(&mut self, message: &RowMessage) -> Result<(u32, Option<Relation>), Error> {
        let fields = if message.new_row.is_empty() { &message.old_row } else { &message.new_row };
        let known = self.layouts.get(&message.table[..]);
        if let Some(layout) = known.filter(|layout| layout.fits(fields, &message.declarations)) {
            return Ok((layout.oid, None));
        }
        let oid = known.map_or(self.layouts.len() as u32 + 1, |layout| layout.oid);
        let layout = Layout {
            oid,
            columns: fields.iter().map(|field| (field.name.to_vec(), field.type_oid)).collect(),
            declarations: message.declarations.iter().map(|bytes| bytes.to_vec()).collect(),
        };
        let relation = layout.relation(&message.table)?;
        self.layouts.insert(message.table.to_vec(), layout);
        Ok((oid, Some(relation)))
    }
}

impl Layout {
    /// A delete comes without declarations.
    fn fits(&self, fields: &[Field], declarations: &[Bytes]) -> bool {
        let columns = self.columns.iter().map(|(name, type_oid)| (&name[..], *type_oid));
        columns.eq(fields.iter().map(|field| (&field.name[..], field.type_oid)))
            && (declarations.is_empty() || declarations == self.declarations)
    }

    fn relation(&self, table: &[u8]) -> Result<Relation, Error> {
        let Ok([schema, name]) = <[String; 2]>::try_from(identifiers(table)) else {
            return Err(malformed("its table has no schema and name"));
        };
        let column = |(index, (name, type_oid)): (usize, &(Vec<u8>, u32))| {
            let declaration = self.declarations.get(index).map_or(&[][..], |bytes| bytes);
            let declaration = Declaration::decode(declaration).map_err(malformed)?;
            Ok(Column {
                name: identifiers(name).concat(),
                type_oid: *type_oid,
                type_modifier: type_modifier(&declaration.type_name).unwrap_or(-1),
                is_key: false,
            })
        };
        let columns = self.columns.iter().enumerate().map(column).collect::<Result<_, Error>>()?;
        Ok(Relation { oid: self.oid, schema, name, columns, replica_identity: None })
    }
}

/// The parts of a dotted name, without their quotes.
fn identifiers(quoted: &[u8]) -> Vec<String> {
    let (mut parts, mut part, mut is_quoted) = (Vec::new(), String::new(), false);
    let text = String::from_utf8_lossy(quoted);
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '"' if is_quoted && characters.next_if_eq(&'"').is_some() => part.push('"'),
            '"' => is_quoted = !is_quoted,
            '.' if !is_quoted => parts.push(std::mem::take(&mut part)),
            other => part.push(other),
        }
    }
    parts.push(part);
    parts
}

/// `atttypmod`, for the built-in types whose values are read by it.
fn type_modifier(type_name: &str) -> Option<i32> {
    const HEADER_BYTES: i32 = 4;
    let (name, rest) = type_name.split_once('(')?;
    let mut numbers = rest.split_once(')')?.0.split(',').map(str::parse::<i32>);
    let first = numbers.next()?.ok()?;
    match name {
        "numeric" => ((first << 16) | (numbers.next()?.ok()? & 0x7ff)).checked_add(HEADER_BYTES),
        "character" | "character varying" => first.checked_add(HEADER_BYTES),
        "bit" | "bit varying" | "time" | "timestamp" => Some(first),
        _ => None,
    }
}

fn malformed(problem: impl std::fmt::Display) -> Error {
    Error::Protocol(format!("a message of decoderbufs can't be read: {problem}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_names_come_back_as_they_were_given() {
        assert_eq!(identifiers(br#"public."a.""b""""#), ["public", r#"a."b""#]);
    }

    #[test]
    fn modifiers_are_the_catalogs() {
        for (name, modifier) in [
            ("numeric(5,2)", Some(327_686)),
            ("numeric(5,-2)", Some(329_730)),
            ("character varying(5)[]", Some(9)),
            ("timestamp(3) with time zone", Some(3)),
            ("geometry(Point,4326)", None),
            ("text", None),
        ] {
            assert_eq!(type_modifier(name), modifier, "{name}");
        }
    }

    #[test]
    fn garbage_never_panics() {
        let intact =
            b"\x1a\x03s.t\x20\x00\x2a\x08\x0a\x01a\x10\xba\x08\x18\x05\x3a\x06\x0a\x04date";
        assert!(matches!(
            Decoder::default().decode(Bytes::from_static(intact), Lsn(1), 9),
            Ok(Some(Message::Relation(_)))
        ));
        for seed in 0..3000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut bytes = intact.to_vec();
            bytes[random.usize(..intact.len())] = random.u8(..);
            let decode = || Decoder::default().decode(bytes.into(), Lsn(1), 9).is_ok();
            assert!(std::panic::catch_unwind(decode).is_ok(), "seed {seed}");
        }
    }
}
