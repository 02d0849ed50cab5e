//! `--apply`: one statement of the user's for each event, with the event's parts as its parameters.

use async_trait::async_trait;
use postroom::{Dialect, Inbox, Received};
use postroom_model::Value;
use sha2::{Digest, Sha256};

use super::effect::{Effect, Failure, Transaction, claim};
use super::text::{as_value, key_text};
use crate::config::keywords;
use crate::db::{self, Database, Driver};
use crate::{Error, Result};

keywords!(Parameter { Id = "id", Key = "key", Type = "type", Payload = "payload", Topic = "topic" });

/// Other statements may commit, which would part an effect from its claim.
const OPENING_WORDS: [&str; 9] =
    ["INSERT", "UPDATE", "DELETE", "MERGE", "REPLACE", "WITH", "SELECT", "CALL", "("];

/// A statement with the database's own placeholders, one for each use of a name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Statement {
    sql: String,
    parameters: Vec<Parameter>,
}

impl Statement {
    pub(super) fn parse(sql: &str, dialect: Dialect) -> Result<Self> {
        let bad = |error: Error| error.context("bad `apply`");
        let mut statement = Self { sql: String::new(), parameters: Vec::new() };
        let (mut rest, mut has_ended) = (sql, false);
        while !rest.is_empty() {
            let (token, after) = rest.split_at(
                token_length(rest, dialect)
                    .ok_or_else(|| bad(Error::config("a quote or a comment is not closed")))?,
            );
            rest = after;
            let is_blank = token.trim().is_empty() || is_comment(token, dialect);
            match token
                .strip_prefix(':')
                .filter(|name| name.starts_with(|c: char| c.is_alphabetic()))
            {
                _ if is_blank => statement.sql.push(' '),
                _ if token == ";" => has_ended = true,
                _ if has_ended => {
                    return Err(bad(Error::config("it has several statements").with_help(
                        "give one; a trigger, a procedure or a WITH clause can do more",
                    )));
                }
                _ if statement.sql.trim().is_empty()
                    && !OPENING_WORDS.contains(&&*token.to_uppercase()) =>
                {
                    return Err(bad(Error::config(format!(
                        "{token:.40} can't run in the claim's transaction"
                    ))
                    .with_help("give an INSERT, UPDATE, DELETE or SELECT")));
                }
                // It would be NULL, or take a named parameter's value.
                _ if is_placeholder(token, rest, dialect) => {
                    return Err(bad(Error::config("it has a parameter that is given no value")
                        .with_help("write :id, :key, :type, :payload or :topic")));
                }
                Some(name) => {
                    statement
                        .parameters
                        .push(name.parse().map_err(|e: Error| bad(e.context("a parameter")))?);
                    statement.sql += &match dialect {
                        Dialect::Postgres => format!("${}", statement.parameters.len()),
                        _ => "?".to_owned(),
                    };
                }
                None => statement.sql += token,
            }
        }
        if statement.sql.trim().is_empty() {
            Err(bad(Error::config("it has no statement")))
        } else {
            Ok(statement)
        }
    }

    fn values(&self, event: &Received) -> Vec<Value> {
        let value = |parameter: &Parameter| match parameter {
            Parameter::Id => as_value(Some(event.id().as_bytes())),
            Parameter::Key => as_value(event.key().map(key_text).as_ref().map(String::as_bytes)),
            Parameter::Type => as_value(event.event_type().map(str::as_bytes)),
            Parameter::Payload => as_value(event.payload()),
            Parameter::Topic => as_value(Some(event.topic().as_bytes())),
        };
        self.parameters.iter().map(value).collect()
    }
}

fn is_placeholder(token: &str, rest: &str, dialect: Dialect) -> bool {
    match token {
        "?" => dialect != Dialect::Postgres,
        "$" | "@" if dialect == Dialect::Sqlite => true,
        "$" => rest.starts_with(|c: char| c.is_ascii_digit()),
        _ => false,
    }
}

fn is_comment(sql: &str, dialect: Dialect) -> bool {
    sql.starts_with("--")
        || sql.starts_with("/*")
        || dialect == Dialect::MySql && sql.starts_with('#')
}

/// The length of a string, a comment, a word or a sign. A colon inside the first two is just text.
fn token_length(sql: &str, dialect: Dialect) -> Option<usize> {
    let word =
        |text: &str| text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len());
    let through = |from: usize, end: &str| sql[from..].find(end).map(|at| from + at + end.len());
    let quoted = |from: usize, quote: char, has_escapes: bool| {
        let mut is_escaped = false;
        let closes = |c: char| {
            let closes = c == quote && !is_escaped;
            is_escaped = has_escapes && c == '\\' && !is_escaped;
            closes
        };
        sql[from..].find(closes).map(|at| from + at + 1)
    };
    let is_postgres = dialect == Dialect::Postgres;
    match sql.chars().next()? {
        '/' if sql.starts_with("/*") => through(2, "*/"),
        _ if is_comment(sql, dialect) => through(1, "\n").or(Some(sql.len())),
        'e' | 'E' if is_postgres && sql[1..].starts_with('\'') => quoted(2, '\'', true),
        quote @ ('\'' | '"' | '`') => quoted(1, quote, dialect == Dialect::MySql && quote != '`'),
        '$' if is_postgres && sql[1 + word(&sql[1..])..].starts_with('$') => {
            let tag = &sql[..2 + word(&sql[1..])];
            through(tag.len(), tag)
        }
        ':' if sql.starts_with("::") => Some(2),
        ':' => Some(1 + word(&sql[1..])),
        first => Some(word(sql).max(first.len_utf8())),
    }
}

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
        let prepared = match db.dialect() {
            Dialect::Postgres => prepare_on_postgres(db, statement).await.map(Some),
            Dialect::MySql => {
                let check = format!(
                    "PREPARE postroom FROM {}; DEALLOCATE PREPARE postroom",
                    db.literal(sql)
                );
                db.execute(check).await.map(|_| None)
            }
            _ => db.execute(format!("EXPLAIN {sql}")).await.map(|_| None),
        };
        let prepared = prepared.map_err(|error| match error.is_outage() {
            true => error,
            false => error.context("the --apply statement was refused").with_help(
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
             SELECT unnest(parameter_types) = 'bytea'::regtype FROM pg_prepared_statements WHERE name = 'postroom_trial';
             DEALLOCATE postroom_trial"
        );
        let error = match db.query(trial).await {
            Ok(rows) => {
                let name = format!("postroom_{}", hex::encode(&Sha256::digest(&definition)[..8]));
                let is_bytea = rows.iter().map(|row| row.is_true(0)).collect();
                return Ok(Prepared {
                    sql: format!("PREPARE {name} {definition};"),
                    name,
                    is_bytea,
                });
            }
            Err(error) => error,
        };
        let text = error.to_string();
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
impl<DB: Driver> Effect<DB> for Apply {
    async fn run(&self, tx: &mut Transaction<DB>, events: &[&Received]) -> Result<(), Failure> {
        let events = claim(&self.claims, tx, events).await?;
        let Some(Prepared { name, sql: prepare, is_bytea }) =
            self.prepared.as_ref().filter(|_| !events.is_empty())
        else {
            for (index, event) in events {
                let applied =
                    DB::execute_with(tx, &self.statement.sql, self.statement.values(event)).await;
                applied.map_err(|error| Failure { error: DB::explain(&error), at: Some(index) })?;
            }
            return Ok(());
        };
        // Behind a pooler, each transaction may be on a connection that has never seen it.
        let known = db::query::<DB>(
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
        db::query::<DB>(tx, script).await?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_bare_names_are_parameters() {
        let sql = "SELECT :id::uuid, ':key', E'\\':key', $a$:key$a$, \":key\", a[1:2], :id /* :key */; -- :key";
        let statement = Statement::parse(sql, Dialect::Postgres).unwrap();
        let expected = "SELECT $1::uuid, ':key', E'\\':key', $a$:key$a$, \":key\", a[1:2], $2";
        assert_eq!(
            (statement.sql.trim(), statement.parameters),
            (expected, vec![Parameter::Id; 2])
        );
        let statement =
            Statement::parse(r"SELECT 'it\'s :key', `:key`, :type", Dialect::MySql).unwrap();
        assert_eq!(statement.parameters, [Parameter::Type]);
    }

    #[test]
    fn mistakes_are_named() {
        for (sql, named) in [
            ("SELECT :paylod", "did you mean `payload`"),
            ("SELECT 1; SELECT 2", "several"),
            ("SELECT 'x", "not closed"),
            (" ;", "no statement"),
        ] {
            assert!(
                Statement::parse(sql, Dialect::Sqlite).unwrap_err().to_string().contains(named),
                "{sql}"
            );
        }
    }
}
