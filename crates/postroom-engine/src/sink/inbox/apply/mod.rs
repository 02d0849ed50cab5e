//! `--apply`: one statement of the user's for each event, with the event's parts as its parameters.

mod statement;

use async_trait::async_trait;
use postroom::Inbox;
use postroom_model::Value;
use sha2::{Digest, Sha256};

pub(super) use self::statement::Statement;
use super::dialect::{self, Trial};
use super::effect::{Effect, Event, Failure, Transaction, claim};
use crate::Result;
use crate::sql::{self, Database, Driver};

pub(super) struct Apply {
    db: Database,
    statement: Statement,
    claims: Inbox,
    /// Only on PostgreSQL.
    prepared: Option<Prepared>,
}

struct Prepared {
    name: String,
    sql: String,
    /// For each parameter. Text in such a place would be read for escapes.
    is_bytea: Vec<bool>,
}

impl Apply {
    /// Has the database look at the statement, so that a mistake in it stops the start.
    pub(super) async fn prepare(
        db: &Database,
        statement: &Statement,
        claims: Inbox,
    ) -> Result<Self> {
        let sql = &statement.sql;
        let prepared = match dialect::of(db.dialect()).trial {
            Trial::TypedPrepare => prepare_on_postgres(db, statement).await.map(Some),
            Trial::PrepareFromText => {
                let check = format!(
                    "PREPARE postroom FROM {}; DEALLOCATE PREPARE postroom",
                    db.literal(sql)
                );
                db.execute(check).await.map(|_| None)
            }
            Trial::Explain => db.execute(format!("EXPLAIN {sql}")).await.map(|_| None),
        };
        let prepared = prepared.map_err(|error| match error.is_outage() {
            true => error,
            false => error.context("the --apply statement was refused").with_fix(
                "its parameters are :id, :key, :type, :payload and :topic, and may need a cast",
            ),
        })?;
        Ok(Self { db: db.clone(), statement: statement.clone(), claims, prepared })
    }
}

/// SQL's own PREPARE lets the server choose each parameter's type, so `:id` can fill a uuid and
/// `:payload` a jsonb. Where it can't tell, the parameter is text.
async fn prepare_on_postgres(db: &Database, statement: &Statement) -> Result<Prepared> {
    let mut types = vec!["unknown"; statement.parameters.len()];
    loop {
        let list = if types.is_empty() { String::new() } else { format!("({})", types.join(", ")) };
        let definition = format!("{list} AS {}", statement.sql);
        let trial = format!(
            "PREPARE postroom_trial {definition};
             SELECT unnest(parameter_types) = 'bytea'::regtype AS is_bytea FROM pg_prepared_statements WHERE name = 'postroom_trial';
             DEALLOCATE postroom_trial"
        );
        let error = match db.query(trial).await {
            Ok(rows) => {
                let name = format!("postroom_{}", hex::encode(&Sha256::digest(&definition)[..8]));
                let is_bytea =
                    rows.iter().map(|row| row.is_true("is_bytea")).collect::<Result<_>>()?;
                return Ok(Prepared {
                    sql: format!("PREPARE {name} {definition};"),
                    name,
                    is_bytea,
                });
            }
            Err(error) => error,
        };
        let text = error.message();
        let number = text.split_once('$').and_then(|(_, rest)| {
            rest.split(|c: char| !c.is_ascii_digit()).next()?.parse::<usize>().ok()
        });
        match number.and_then(|number| types.get_mut(number.checked_sub(1)?)) {
            Some(undecided @ &mut "unknown") => *undecided = "text",
            _ => return Err(error),
        }
    }
}

#[async_trait]
impl<'c, DB: Driver> Effect<'c, DB> for Apply {
    async fn run(&self, tx: &mut Transaction<'c, DB>, events: &[&Event]) -> Result<usize, Failure> {
        let events = claim(&self.claims, tx, events).await?;
        let count = events.len();
        let Some(Prepared { name, sql: prepare, is_bytea }) =
            self.prepared.as_ref().filter(|_| !events.is_empty())
        else {
            for (index, event) in events {
                let applied =
                    DB::execute_with(tx, &self.statement.sql, self.statement.values(event)).await;
                applied.map_err(|error| Failure { error: DB::explain(&error), at: Some(index) })?;
            }
            return Ok(count);
        };
        // Behind a pooler, each transaction may be on a connection that has never seen it.
        let known = sql::query::<DB>(
            tx,
            format!("SELECT 1 FROM pg_prepared_statements WHERE name = '{name}'"),
        )
        .await?;
        let mut script = if known.is_empty() { prepare.clone() } else { String::new() };
        for (_, event) in events {
            let hex = |bytes: &[u8]| self.db.literal(&format!("\\x{}", hex::encode(bytes)));
            let argument = |(value, is_bytea): (Value, &bool)| match (&value, value.as_str()) {
                (Value::Binary(bytes), _) => hex(bytes),
                (_, Some(text)) if *is_bytea => hex(text.as_bytes()),
                (_, text) => self.db.optional_literal(text),
            };
            let values = self.statement.values(event).into_iter().zip(is_bytea);
            let arguments: Vec<_> = values.map(argument).collect();
            script += &match arguments.is_empty() {
                true => format!("EXECUTE {name};"),
                false => format!("EXECUTE {name}({});", arguments.join(", ")),
            };
        }
        sql::query::<DB>(tx, script).await?;
        Ok(count)
    }
}
