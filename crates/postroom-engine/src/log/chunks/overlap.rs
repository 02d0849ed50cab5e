//! A table's changes that have been streamed, but that a chunk may not show.

use std::collections::HashMap;

use bytes::Bytes;
use postroom_model::{Change, Row, Table, Value};

const MAX_BYTES: usize = 16 << 20;
const OVERHEAD_BYTES: usize = 64;

type Key = Vec<Bytes>;

enum Effect {
    /// The stream has told all about this key.
    Supersedes(Key),
    /// It has told all but the values that the log lacks. These are the others, by their columns.
    Patches(Key, Vec<(String, Value)>),
    Empties,
}

/// `T` names a transaction.
pub(crate) struct Overlap<T> {
    key: Vec<String>,
    /// Each with its size.
    effects: Vec<(T, Effect, usize)>,
    size_bytes: usize,
    is_broken: bool,
}

/// `None` if the table or the row lacks a part of it. A large key that an update left alone is in `old`.
pub(crate) fn key_of(names: &[String], table: &Table, row: &Row, old: Option<&Row>) -> Option<Key> {
    let value = |name: &String| {
        let index = table.columns.iter().position(|column| column.name == *name)?;
        row.get(index)?.bytes().or_else(|| old?.get(index)?.bytes()).cloned()
    };
    names.iter().map(value).collect()
}

/// A value shares the buffer that it was read into, which it would keep alive.
fn detached(bytes: &Bytes) -> Bytes {
    Bytes::copy_from_slice(bytes)
}

impl<T: Copy> Overlap<T> {
    pub(crate) fn new(key: Vec<String>) -> Self {
        Self { key, effects: Vec::new(), size_bytes: 0, is_broken: false }
    }

    /// Whether it has missed a change, for want of room or of a key. No chunk may then be sent.
    pub(crate) fn is_broken(&self) -> bool {
        self.is_broken
    }

    pub(crate) fn note(&mut self, transaction: T, table: &Table, change: &Change) {
        let key = |row, old| {
            key_of(&self.key, table, row, old).map(|key| key.iter().map(detached).collect::<Key>())
        };
        let effects = match change {
            Change::Insert { after: row } | Change::Delete { before: row } => {
                vec![key(row, None).map(Effect::Supersedes)]
            }
            Change::Update { before, after } => {
                let new = key(after, before.as_ref());
                let old = before.as_ref().map_or_else(|| new.clone(), |row| key(row, None));
                match old == new && after.contains(&Value::UnchangedToast) {
                    true => vec![new.map(|key| Effect::Patches(key, logged_values(table, after)))],
                    false => vec![old.map(Effect::Supersedes), new.map(Effect::Supersedes)],
                }
            }
        };
        effects.into_iter().for_each(|effect| self.push(transaction, effect));
    }

    pub(crate) fn note_truncate(&mut self, transaction: T) {
        self.push(transaction, Some(Effect::Empties));
    }

    fn push(&mut self, transaction: T, effect: Option<Effect>) {
        let Some(effect) = effect.filter(|_| self.size_bytes < MAX_BYTES) else {
            return self.is_broken = true;
        };
        let of_key = |key: &Key| key.iter().map(|part| OVERHEAD_BYTES + part.len()).sum::<usize>();
        let of_value = |value: &Value| OVERHEAD_BYTES + value.bytes().map_or(0, Bytes::len);
        let size_bytes = OVERHEAD_BYTES
            + match &effect {
                Effect::Supersedes(key) => of_key(key),
                Effect::Patches(key, values) => {
                    of_key(key) + values.iter().map(|(_, value)| of_value(value)).sum::<usize>()
                }
                Effect::Empties => 0,
            };
        self.size_bytes += size_bytes;
        self.effects.push((transaction, effect, size_bytes));
    }

    /// For the transactions that every later chunk shows.
    pub(crate) fn forget(&mut self, is_shown: impl Fn(T) -> bool) {
        self.effects.retain(|(transaction, ..)| !is_shown(*transaction));
        self.size_bytes = self.effects.iter().map(|(.., size_bytes)| size_bytes).sum();
    }

    /// Leaves the rows that the stream has not overtaken, and brings up to date those it has told in part.
    pub(crate) fn apply(&self, table: &Table, rows: Vec<Row>) -> Vec<Row> {
        if self.effects.is_empty() {
            return rows;
        }
        let keys = rows.iter().map(|row| key_of(&self.key, table, row, None));
        let places: HashMap<Key, usize> =
            keys.zip(0..).filter_map(|(k, n)| Some((k?, n))).collect();
        let mut rows = Vec::from_iter(rows.into_iter().map(Some));
        for (_, effect, _) in &self.effects {
            match effect {
                Effect::Empties => return Vec::new(),
                Effect::Supersedes(key) => {
                    places.get(key).into_iter().for_each(|n| rows[*n] = None)
                }
                Effect::Patches(key, values) => {
                    let Some(row) = places.get(key).and_then(|n| rows[*n].as_mut()) else {
                        continue;
                    };
                    for (column, old) in table.columns.iter().zip(row) {
                        if let Some((_, new)) = values.iter().find(|(name, _)| *name == column.name)
                        {
                            old.clone_from(new);
                        }
                    }
                }
            }
        }
        rows.into_iter().flatten().collect()
    }
}

fn logged_values(table: &Table, row: &Row) -> Vec<(String, Value)> {
    let logged =
        table.columns.iter().zip(row).filter(|(_, value)| **value != Value::UnchangedToast);
    let copy = |value: &Value| match value {
        Value::Text(text) => Value::Text(detached(text)),
        other => other.clone(),
    };
    logged.map(|(column, value)| (column.name.clone(), copy(value))).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use postroom_model::{ReplicaIdentity, TableColumn, Type, TypeKind};

    use super::*;

    type Rows = BTreeMap<u8, Row>;

    fn table() -> Table {
        let column = |name: &str| TableColumn {
            name: name.to_owned(),
            data_type: Type { oid: 25, name: "text".to_owned(), kind: TypeKind::Base }.into(),
            type_modifier: -1,
            nullable: false,
            default: None,
            in_replica_identity: name == "id",
        };
        let (schema, name) = ("s".to_owned(), "t".to_owned());
        let (columns, replica_identity) =
            (["id", "small", "large"].map(column).into(), ReplicaIdentity::Default);
        Table { oid: 1, schema, name, columns, key: vec![0], replica_identity }
    }

    fn value(number: u8) -> Value {
        Value::Text(vec![number].into())
    }

    fn id(row: &Row) -> u8 {
        row[0].bytes().unwrap()[0]
    }

    /// No change stands for a truncate.
    fn fold(rows: &mut Rows, change: Option<&Change>) {
        match change {
            None => rows.clear(),
            Some(Change::Delete { before }) => _ = rows.remove(&id(before)),
            Some(Change::Insert { after }) => _ = rows.insert(id(after), after.clone()),
            Some(Change::Update { before, after }) => {
                let (old, mut new) =
                    (rows.remove(&id(before.as_ref().unwrap_or(after))), after.clone());
                if let Some(old) = old.filter(|_| new[2] == Value::UnchangedToast) {
                    new[2] = old[2].clone();
                }
                rows.insert(id(after), new);
            }
        }
    }

    fn random_change(rng: &mut fastrand::Rng, rows: &Rows) -> Option<Change> {
        let (key, other) = (rng.u8(..30), rng.u8(..30));
        let mut after = vec![value(key), value(rng.u8(..)), value(rng.u8(..))];
        let Some(old) = rows.get(&key).cloned() else { return Some(Change::Insert { after }) };
        Some(match rng.u8(..100) {
            0 => return None,
            1..20 => Change::Delete { before: old },
            20..40 if !rows.contains_key(&other) => {
                after[0] = value(other);
                Change::Update { before: Some(old), after }
            }
            20..60 => Change::Update { before: None, after },
            _ => {
                after[2] = Value::UnchangedToast;
                Change::Update { before: None, after }
            }
        })
    }

    #[test]
    fn chunks_and_changes_add_up_to_the_table_and_no_row_is_stale() {
        for seed in 0..500 {
            let (mut rng, table) = (fastrand::Rng::with_seed(seed), table());
            let mut source: Rows = (0..30).map(|n| (n, vec![value(n); 3])).collect();
            let (mut copy, mut overlap, mut commits) =
                (Rows::new(), Overlap::new(vec!["id".into()]), 0);
            for first in (0..30).step_by(5) {
                let (surely_shown, read_at) = (commits, rng.usize(..4));
                let mut chunk = Vec::new();
                for step in 0..=read_at + rng.usize(..8) {
                    if step == read_at {
                        chunk.extend(source.range(first..first + 5).map(|(_, row)| row.clone()));
                    }
                    let change = random_change(&mut rng, &source);
                    [&mut source, &mut copy].into_iter().for_each(|it| fold(it, change.as_ref()));
                    match &change {
                        Some(change) => overlap.note(commits, &table, change),
                        None => overlap.note_truncate(commits),
                    }
                    commits += 1;
                }
                overlap.forget(|commit| commit < surely_shown);
                for row in overlap.apply(&table, chunk) {
                    assert_eq!(source.get(&id(&row)), Some(&row), "seed {seed}");
                    copy.insert(id(&row), row);
                }
            }
            assert!(copy == source && !overlap.is_broken(), "seed {seed}");
        }
    }
}
