//! Which kind of inbox a table is: postroom's own, or one that only has a column for the id.
//!
//! A route keeps to the columns that it first claimed in. Under any others it would find none of its
//! earlier claims, and every repeat would take effect.

use postroom::{Inbox, TableName};
use postroom_model::Value;
use serde::{Deserialize, Serialize};

use crate::spec::InboxSpec;
use crate::sql::{Column, Database, Sequence, Table};
use crate::store::Home;
use crate::{Error, Result};

const ID_COLUMNS: [&str; 5] = ["event_id", "message_id", "eventid", "messageid", "id"];

pub(super) struct InboxLayout {
    pub(super) table: Table,
    claim: ClaimColumns,
    /// Whether another table has taken its name while the positions stayed, as when only the
    /// application's schema is restored.
    pub(super) was_replaced_alone: bool,
}

/// Routes record this as JSON.
#[derive(Serialize, Deserialize)]
struct ClaimColumns {
    id: String,
    has_consumer: bool,
    /// Set if that column isn't `consumer`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    consumer_column: Option<String>,
    has_processed_at: bool,
    /// The name in the claims, if they have a column for it.
    consumer: Option<String>,
    /// On PostgreSQL, the ids of the inbox and of the tables that hold positions.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    table_ids: Vec<u32>,
}

pub(super) fn missing_table(name: &TableName) -> Error {
    Error::failed(format!("inbox table \"{name}\" does not exist"))
        .with_fix("create it with `postroom init URL --inbox`, or name another with --inbox-table")
}

/// The name under which a route has been making its claims.
pub(super) fn recorded_consumer(recorded: &str) -> Option<String> {
    serde_json::from_str::<ClaimColumns>(recorded).ok()?.consumer
}

/// The other consumer whose claims a route has been making, if it has.
pub(super) fn other_consumer(recorded: &str, spec: &InboxSpec) -> Option<String> {
    let name = recorded_consumer(recorded)?;
    (name != spec.consumer).then(|| format!("consumer \"{name}\""))
}

impl InboxLayout {
    pub(super) async fn find(
        db: &Database,
        spec: &InboxSpec,
        recorded: Option<&str>,
    ) -> Result<Self> {
        let name = &spec.table;
        let table = db.describe(name).await?.ok_or_else(|| missing_table(name))?;
        Home::beside(db, &table.name, None).require_known_format().await?;
        let has = |column: &str| table.column_names().any(|name| name == column);
        let recorded = recorded.and_then(|json| serde_json::from_str::<ClaimColumns>(json).ok());
        let recorded = recorded.filter(|claim| has(&claim.id));
        let id = recorded.as_ref().map(|claim| claim.id.clone()).or_else(|| {
            let mut usual = ID_COLUMNS.iter().filter_map(|name| table.column(name));
            Some(usual.find(|column| column.sequence.is_none())?.name.clone())
        });
        let mapped = spec.consumer_column.as_ref();
        let mapped = mapped.or(recorded.as_ref().and_then(|old| old.consumer_column.as_ref()));
        let consumer_column = mapped.map(|mapped| {
            table.column(mapped).map(|column| column.name.clone()).ok_or_else(|| {
                Error::failed(format!("inbox table \"{name}\" has no column \"{mapped}\""))
                    .with_fix("name the one for the consumer with --column consumer=NAME")
            })
        });
        let consumer_column = consumer_column.transpose()?;
        let has_consumer = consumer_column.is_some()
            || has("consumer") && recorded.as_ref().is_none_or(|old| old.has_consumer);
        let table_ids = super::dialect::table_ids(db, &table).await?;
        let old_ids = recorded.as_ref().and_then(|old| old.table_ids.split_first());
        let was_replaced_alone = old_ids.is_some_and(|(inbox, positions)| {
            *inbox != table.oid && table_ids.iter().skip(1).any(|id| positions.contains(id))
        });
        let claim = ClaimColumns {
            table_ids,
            id: id.ok_or_else(|| {
                Error::failed(format!("inbox table \"{name}\" has no column for the event's id"))
                    .with_fix("it needs a unique `event_id` or `message_id`")
            })?,
            has_consumer,
            consumer_column: consumer_column.filter(|column| column != "consumer"),
            consumer: has_consumer.then(|| spec.consumer.clone()),
            has_processed_at: has("processed_at")
                && (spec.retention.is_some()
                    || recorded.as_ref().is_none_or(|old| old.has_processed_at)),
        };
        let layout = Self { table, claim, was_replaced_alone };
        layout.require_unique(name, recorded.is_some())?;
        super::dialect::require_immediate_keys(db, &layout.table).await?;
        layout.require_distinct_ids(db, &spec.consumer).await?;
        Ok(layout)
    }

    pub(super) fn consumer_column(&self) -> Option<&str> {
        let name = self.claim.consumer_column.as_deref().unwrap_or("consumer");
        self.claim.has_consumer.then_some(name)
    }

    /// Whether it claims in the columns that postroom's own table has for that.
    pub(super) fn has_usual_claim(&self) -> bool {
        self.claim.id == "event_id" && self.consumer_column() == Some("consumer")
    }

    async fn require_distinct_ids(&self, db: &Database, consumer: &str) -> Result<()> {
        let (claims, fix) =
            (self.claims(consumer), "do so, or let `postroom init URL --inbox` make a table");
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let rows = db.query(claims.shape_sql(db.dialect())).await?.into_iter();
        let rows: Vec<_> = rows.map(|row| row.into_values().iter().map(text).collect()).collect();
        let shape = claims.read_shape(db.dialect(), &rows);
        shape.map_err(|error| Error::failed(error.to_string()).with_fix(fix))?;
        // A claim leaves these columns to their defaults, of which only a function's may differ.
        let is_constant = |name: &String| {
            let default = self.table.column(name).and_then(|column| column.default.as_ref());
            Some(&**name) == self.consumer_column()
                || *name != self.claim.id && default.is_some_and(|sql| !sql.contains('('))
        };
        let Some(key) = self.table.unique_keys.iter().find(|key| key.iter().all(is_constant))
        else {
            return Ok(());
        };
        let (name, key) = (&self.table.name, key.join(", "));
        Err(Error::failed(format!(
            "every claim would clash on the unique index of \"{name}\" on ({key})"
        ))
        .with_fix("drop that index"))
    }

    /// MySQL's insert names no conflict target, so without such a key nothing would be noticed.
    fn require_unique(&self, name: &TableName, was_recorded: bool) -> Result<()> {
        let (ClaimColumns { id, has_consumer, .. }, consumer) =
            (&self.claim, self.consumer_column());
        let is_the_claim = |key: &Vec<String>| {
            key.contains(id)
                && key.iter().all(|column| column == id || Some(&**column) == consumer)
                && key.len() == 1 + usize::from(*has_consumer)
        };
        if self.table.unique_keys.iter().any(is_the_claim) {
            return Ok(());
        }
        let problem = format!(
            "nothing keeps \"{id}\" unique for each consumer in \"{name}\", so a claim can't tell a repeat"
        );
        let mut pairs =
            self.table.unique_keys.iter().filter(|key| key.len() == 2 && key.contains(id));
        if let Some(other) = pairs.next().and_then(|key| key.iter().find(|column| *column != id))
            && !was_recorded
        {
            return Err(Error::failed(problem).with_fix(format!(
                "if \"{other}\" names the consumer, pass --column consumer={other}; otherwise add a \
                 unique index on \"{id}\""
            )));
        }
        Err(Error::failed(problem).with_fix(match was_recorded {
            true => {
                "restore its unique index or, once the old claims fit the new one, pass --take-over"
            }
            false => "add a unique index on it, together with `consumer` if there is such a column",
        }))
    }

    pub(super) fn to_json(&self) -> String {
        serde_json::json!(self.claim).to_string()
    }

    pub(super) fn has(&self, column: &str) -> bool {
        self.table.column_names().any(|name| name == column)
    }

    pub(super) fn sequence(&self) -> Option<&Sequence> {
        self.table.column("seq").filter(|column| column.name == "seq")?.sequence.as_ref()
    }

    pub(super) fn claims(&self, consumer: &str) -> Inbox {
        let inbox = Inbox::new(consumer).table(self.table.name.clone()).id_column(&self.claim.id);
        let inbox = match self.consumer_column() {
            Some(column) => inbox.consumer_column(column),
            None => inbox.without_consumer_column(),
        };
        if self.claim.has_processed_at { inbox } else { inbox.without_processed_at() }
    }

    /// The condition for a row being this consumer's.
    pub(super) fn is_own_sql(&self, db: &Database, consumer: &str) -> String {
        match self.consumer_column() {
            Some(column) => {
                format!("{} = {}", db.dialect().identifier(column), db.literal(consumer))
            }
            None => "1 = 1".to_owned(),
        }
    }

    pub(super) fn id_column(&self) -> Option<&Column> {
        self.table.column(&self.claim.id)
    }
}
