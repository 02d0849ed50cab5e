//! Short ways to write a config, a table and an event, and to read what comes out.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use postroom_model::{
    Change, Event, Record, ReplicaIdentity, Row, Table, TableColumn, Type, TypeKind, Value,
};
use serde_json::value::RawValue;

use crate::{Connector, Error, Lookup, Properties, Shaped};

pub(super) const NULL: &str = "NULL";
/// A large value that an update left alone.
pub(super) const UNCHANGED: &str = "UNCHANGED";

pub(super) const SCHEMALESS: &str = "
    key.converter=org.apache.kafka.connect.json.JsonConverter
    key.converter.schemas.enable=false
    value.converter=org.apache.kafka.connect.json.JsonConverter
    value.converter.schemas.enable=false
";

/// From lines of `name=value`, without escapes.
pub(super) fn properties(lines: &str) -> Properties {
    let property = |line: &str| {
        let (name, value) = line.split_once('=').expect("name=value");
        (name.to_owned(), value.to_owned())
    };
    lines.lines().map(str::trim).filter(|line| !line.is_empty()).map(property).collect()
}

/// On a host with two variables and two files.
pub(super) fn load(properties: &Properties) -> Result<Connector, Error> {
    Connector::new(properties, &|lookup| match lookup {
        Lookup::Env("SECRET") => Ok("hunter2".to_owned()),
        Lookup::Env("NESTED") => Ok("${env:SECRET}".to_owned()),
        Lookup::File("/secrets/db.properties") => Ok("user=me\npassword = from a file".to_owned()),
        Lookup::File("/secrets/password") => Ok("whole file".to_owned()),
        _ => Err("it isn't there".to_owned()),
    })
}

/// With the topic prefix `shop`.
pub(super) fn connector(options: &str) -> Connector {
    load(&properties(&format!("topic.prefix=shop\n{options}"))).expect(options)
}

/// The message with which these options are refused.
#[track_caller]
pub(super) fn refusal(options: &str) -> String {
    match load(&properties(&format!("topic.prefix=shop\n{options}"))) {
        Ok(_) => panic!("accepted: {options}"),
        Err(error) => error.message,
    }
}

#[track_caller]
pub(super) fn assert_says(message: &str, words: &[&str]) {
    for word in words {
        assert!(message.contains(word), "expected {word:?} in {message:?}");
    }
}

/// A table in `public`. A column is `NAME TYPE [key|required] [= DEFAULT]`, with the catalog's
/// name for its type.
pub(super) fn table(name: &str, columns: &[&str]) -> Arc<Table> {
    let columns: Vec<_> = columns.iter().map(|text| column(text)).collect();
    Arc::new(Table {
        oid: name.bytes().map(u32::from).sum(),
        schema: "public".to_owned(),
        name: name.to_owned(),
        key: (0..columns.len()).filter(|index| columns[*index].in_replica_identity).collect(),
        columns,
        replica_identity: ReplicaIdentity::Default,
    })
}

fn column(text: &str) -> TableColumn {
    let (text, default) = text.split_once(" = ").map_or((text, None), |(a, b)| (a, Some(b)));
    let words: Vec<_> = text.split(' ').collect();
    let (data_type, type_modifier) = data_type(words[1]);
    TableColumn {
        name: words[0].to_owned(),
        data_type,
        type_modifier,
        nullable: words.len() == 2,
        default: default.map(str::to_owned),
        in_replica_identity: words.last() == Some(&"key"),
    }
}

/// With its `atttypmod`. `mood` is an enum, and `mood_domain` a domain over it.
fn data_type(text: &str) -> (Arc<Type>, i32) {
    if let Some(element) = text.strip_suffix("[]") {
        let (element, modifier) = data_type(element);
        let (oid, name) = (element.oid + 1, format!("_{}", element.name));
        return (Arc::new(Type { oid, name, kind: TypeKind::Array { element } }), modifier);
    }
    let mut parts = text.split_terminator(['(', ',', ')']);
    let name = parts.next().unwrap();
    let numbers: Vec<i32> = parts.map(|number| number.parse().unwrap()).collect();
    let modifier = match (name, &numbers[..]) {
        (_, []) => -1,
        ("numeric", [precision, scale]) => ((precision << 16) | scale) + 4,
        ("varchar" | "bpchar", [length]) => length + 4,
        _ => numbers[0],
    };
    let kind = match name {
        "mood" => TypeKind::Enum { labels: vec!["sad".to_owned(), "ok".to_owned()] },
        "mood_domain" => TypeKind::Domain { base: data_type("mood").0, type_modifier: -1 },
        _ => TypeKind::Base,
    };
    let is_built_in = kind == TypeKind::Base
        && !["hstore", "ltree", "pair", "vector", "sparsevec"].contains(&name);
    let oid = if is_built_in { 100 } else { 20_000 };
    (Arc::new(Type { oid, name: name.to_owned(), kind }), modifier)
}

pub(super) fn item() -> Arc<Table> {
    table("item", &["id int4 key", "name text required", "qty int4"])
}

pub(super) fn row(values: &[&str]) -> Row {
    let value = |text: &&str| match *text {
        NULL => Value::Null,
        UNCHANGED => Value::UnchangedToast,
        _ => Value::Text(Bytes::copy_from_slice(text.as_bytes())),
    };
    values.iter().map(value).collect()
}

fn change(table: &Arc<Table>, change: Change) -> Event {
    Event::Change { table: table.clone(), change, lsn: 200 }
}

pub(super) fn insert(table: &Arc<Table>, after: &[&str]) -> Event {
    change(table, Change::Insert { after: row(after) })
}

pub(super) fn update(table: &Arc<Table>, before: Option<&[&str]>, after: &[&str]) -> Event {
    change(table, Change::Update { before: before.map(row), after: row(after) })
}

pub(super) fn delete(table: &Arc<Table>, before: &[&str]) -> Event {
    change(table, Change::Delete { before: row(before) })
}

pub(super) fn try_shape(options: &str, events: &[Event]) -> Result<Vec<Shaped>, Error> {
    let (mut shaper, mut shaped) = (connector(options).shaper("app"), Vec::new());
    events.iter().try_for_each(|event| shaper.shape(event, &mut shaped))?;
    Ok(shaped)
}

/// The records of these events, which must be `N`, and all fit to send.
#[track_caller]
pub(super) fn shape<const N: usize>(options: &str, events: &[Event]) -> [Sent; N] {
    let shaped = try_shape(options, events).unwrap();
    assert_eq!(shaped.iter().find_map(|shaped| shaped.refusal.as_ref()), None);
    let shaped: [Shaped; N] = shaped.try_into().expect("another number of records");
    shaped.map(|shaped| Sent(shaped.record))
}

/// Why the event's one record is rejected.
#[track_caller]
pub(super) fn rejection(options: &str, event: Event) -> String {
    let [shaped]: [Shaped; 1] = try_shape(options, &[event]).unwrap().try_into().unwrap();
    shaped.refusal.expect("a rejection")
}

/// Why the table is refused at the start.
#[track_caller]
pub(super) fn table_refusal(options: &str, table: &Arc<Table>) -> String {
    connector(options).shaper("app").check(table).expect_err(options).message
}

/// A record, read as text. A null reads as [`NULL`].
pub(super) struct Sent(pub(super) Record);

impl Sent {
    pub(super) fn topic(&self) -> &str {
        &self.0.topic
    }

    pub(super) fn key(&self) -> &str {
        text(self.0.key.as_ref())
    }

    pub(super) fn value(&self) -> &str {
        text(self.0.value.as_ref())
    }

    /// The bytes at a path, such as `after/id`, in the value's JSON.
    #[track_caller]
    pub(super) fn at(&self, path: &str) -> &str {
        path.split('/').fold(self.value(), |json, step| match step.parse::<usize>() {
            Ok(index) => serde_json::from_str::<Vec<&RawValue>>(json).unwrap()[index].get(),
            Err(_) => serde_json::from_str::<HashMap<String, &RawValue>>(json).unwrap()[step].get(),
        })
    }

    /// But for the four that every row's record has.
    pub(super) fn headers(&self) -> Vec<(&str, &str)> {
        let all = self.0.headers.iter().map(|header| (&*header.name, text(header.value.as_ref())));
        all.filter(|(name, _)| !name.starts_with("__debezium.context.")).collect()
    }
}

fn text(bytes: Option<&Bytes>) -> &str {
    bytes.map_or(NULL, |bytes| str::from_utf8(bytes).unwrap())
}
