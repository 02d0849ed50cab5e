//! The events that every contender gets.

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
    let mut session = database.session().await?;
    session.execute("SET synchronous_commit = off").await?;
    let inserts =
        format!("DO $$ BEGIN FOR n IN 1..{events} LOOP {INSERT}; COMMIT; END LOOP; END $$");
    session.execute(&inserts).await?;
    settle_down(database).await
}

/// Otherwise autovacuum and the checkpointer would compete with whichever contender is first.
pub(crate) async fn settle_down(database: &Database) -> Result<()> {
    database.execute("VACUUM ANALYZE outbox").await?;
    database.execute("CHECKPOINT").await
}
