//! The events that every contender gets.

use std::ops::RangeInclusive;

use anyhow::Result;
use testkit::Database;

/// Inserts event number `n`, with one of 1,000 keys, and 1 KB of JSON that compresses poorly.
pub(crate) const INSERT: &str =
    "INSERT INTO outbox (aggregate_type, aggregate_id, event_type, payload)
     SELECT 'order', (n % 1000)::text, 'order.paid',
            jsonb_build_object('number', n, 'note', (
                SELECT left(string_agg(encode(sha512(int8send(n * 8::bigint + i)), 'hex'), ''), 992)
                FROM generate_series(0, 7) i))";

/// Commits `events` transactions of one row each.
pub(crate) async fn load(database: &Database, events: usize) -> Result<()> {
    if database.is_mysql() {
        return load_mysql(database, 1..=events, "COMMIT").await;
    }
    let mut session = database.session().await?;
    session.execute("SET synchronous_commit = off").await?;
    let inserts =
        format!("DO $$ BEGIN FOR n IN 1..{events} LOOP {INSERT}; COMMIT; END LOOP; END $$");
    session.execute(&inserts).await?;
    settle_down(database).await
}

pub(crate) async fn load_at_once(
    database: &Database,
    numbers: RangeInclusive<usize>,
) -> Result<()> {
    if database.is_mysql() {
        return load_mysql(database, numbers, "DO 0").await;
    }
    let (first, last) = numbers.into_inner();
    database.execute(&format!("{INSERT} FROM generate_series({first}, {last}) n")).await?;
    settle_down(database).await
}

/// The same events as [`INSERT`]'s, with a statement after each.
async fn load_mysql(database: &Database, numbers: RangeInclusive<usize>, then: &str) -> Result<()> {
    let (first, last) = numbers.into_inner();
    let note = Vec::from_iter((0..8).map(|i| format!("sha2(n * 8 + {i}, 512)"))).join(", ");
    let sql = format!(
        "CREATE PROCEDURE fill() BEGIN
             DECLARE n bigint DEFAULT {first};
             WHILE n <= {last} DO
                 INSERT INTO outbox (aggregate_type, aggregate_id, event_type, payload) VALUES ('order', n % 1000,
                     'order.paid', json_object('note', left(concat({note}), 992), 'number', n));
                 {then};
                 SET n = n + 1;
             END WHILE;
         END;
         SET autocommit = 0; CALL fill(); COMMIT; DROP PROCEDURE fill"
    );
    database.execute(&sql).await
}

/// Otherwise autovacuum and the checkpointer would compete with whichever contender is first.
pub(crate) async fn settle_down(database: &Database) -> Result<()> {
    database.execute("VACUUM ANALYZE outbox").await?;
    database.execute("CHECKPOINT").await
}
