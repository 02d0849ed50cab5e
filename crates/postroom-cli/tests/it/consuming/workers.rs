//! The SQL of docs/consuming.md, run as it stands on the page.

use anyhow::{Context, Result};
use testkit::{Row, Session};

use super::Kitchen;
use crate::fixture::{Outbox, Source};

const PAGE: &str = include_str!("../../../../../docs/consuming.md");

on_every_database!(
    two_workers_keep_each_key_in_order,
    a_failed_event_holds_back_its_key_alone,
    the_plain_claim_lets_one_of_two_through,
);

with_sources!(a_taken_event_holds_back_its_key_alone: postgres Poll, mysql MySql);

/// The block whose first line names the step and the database.
fn documented(step: &str, source: Source) -> Result<&'static str> {
    let database = match source {
        Source::MySql => "MySQL",
        Source::Sqlite => "SQLite",
        _ => "PostgreSQL",
    };
    let mut blocks = PAGE.split("```sql\n").filter_map(|rest| rest.split("```").next());
    let is_wanted = |block: &&str| {
        let title = block.lines().next().unwrap_or_default();
        title.starts_with(&format!("-- {step}")) && title.contains(database)
    };
    blocks.find(is_wanted).with_context(|| format!("the page has no {step} for {database}"))
}

struct Worker {
    session: Session,
    source: Source,
}

impl Worker {
    async fn new(kitchen: &Kitchen, source: Source) -> Result<Self> {
        Ok(Self { session: kitchen.database.session().await?, source })
    }

    async fn step(&mut self, step: &str, id: &str) -> Result<Vec<Vec<String>>> {
        let sql = documented(step, self.source)?.replace(":event_id", &format!("'{id}'"));
        self.session.rows(&sql.replace(":error", "'burnt'")).await
    }

    /// Cooks what it takes, and leaves the transaction open. Returns the event's id.
    async fn take(&mut self) -> Result<Option<String>> {
        let Some(row) = self.step("Take", "").await?.pop() else {
            return self.session.execute("ROLLBACK").await.map(|()| None);
        };
        let [id, topic, key, _, payload, ..] = &row[..] else { anyhow::bail!("it took {row:?}") };
        let values = format!("'{id}', '{topic}', '{key}', '{payload}'");
        let cook = format!("INSERT INTO meals (event, topic, customer, dish) VALUES ({values})");
        self.session.execute(&cook).await?;
        Ok(Some(id.clone()))
    }

    async fn work_through(&mut self) -> Result<()> {
        while let Some(id) = self.take().await? {
            self.step("Finish", &id).await?;
        }
        Ok(())
    }

    /// There may be nothing to take for a moment, while another worker finishes an event.
    async fn work_until_none_is_left(mut self) -> Result<()> {
        let left = "SELECT 1 FROM inbox WHERE processed_at IS NULL LIMIT 1";
        while !self.session.rows(left).await?.is_empty() {
            self.work_through().await?;
        }
        Ok(())
    }
}

async fn stored(source: Source, keys: &[&str]) -> Result<(Outbox, Kitchen, Vec<Row>)> {
    let (mut outbox, kitchen) = (Outbox::new(Source::Sqlite).await?, Kitchen::new(source).await?);
    let rows: Vec<_> = keys.iter().map(|key| outbox.row(key)).collect();
    outbox.commit(&rows).await?;
    let store = outbox.run_to(kitchen.database.url()).args("--once --consumer kitchen --workers 1");
    store.succeeds().await?;
    Ok((outbox, kitchen, rows))
}

async fn two_workers_keep_each_key_in_order(source: Source) -> Result<()> {
    let (outbox, kitchen, _) = stored(source, &["a", "a", "a", "b", "c", "b"].repeat(25)).await?;
    let (one, other) = (Worker::new(&kitchen, source).await?, Worker::new(&kitchen, source).await?);
    tokio::try_join!(one.work_until_none_is_left(), other.work_until_none_is_left())?;
    outbox.ledger.check_exactly_once(&kitchen.meals().await?)
}

async fn a_taken_event_holds_back_its_key_alone(source: Source) -> Result<()> {
    let (_, kitchen, rows) = stored(source, &["a", "a", "b"]).await?;
    let mut one = Worker::new(&kitchen, source).await?;
    let mut other = Worker::new(&kitchen, source).await?;
    assert_eq!(one.take().await?.as_ref(), Some(&rows[0].id));
    assert_eq!(other.take().await?.as_ref(), Some(&rows[2].id));
    other.step("Finish", &rows[2].id).await?;
    assert_eq!(other.take().await?, None);
    one.step("Finish", &rows[0].id).await?;
    assert_eq!(other.take().await?.as_ref(), Some(&rows[1].id));
    Ok(())
}

async fn a_failed_event_holds_back_its_key_alone(source: Source) -> Result<()> {
    let (outbox, kitchen, rows) = stored(source, &["a", "a", "b"]).await?;
    let mut worker = Worker::new(&kitchen, source).await?;
    // So many failures put the next try an hour off, beyond the slowest run of this test.
    kitchen.database.execute("UPDATE inbox SET attempts = 100").await?;
    assert_eq!(worker.take().await?.as_ref(), Some(&rows[0].id));
    worker.step("Fail", &rows[0].id).await?;
    worker.work_through().await?;
    assert_eq!(kitchen.database.column("SELECT event FROM meals").await?, [rows[2].id.as_str()]);
    let noted = "inbox WHERE attempts = 101 AND last_error = 'burnt'";
    assert_eq!(kitchen.database.count(noted).await?, 1);

    kitchen.database.execute("UPDATE inbox SET retry_at = received_at").await?;
    Worker::new(&kitchen, source).await?.work_through().await?;
    outbox.ledger.check_exactly_once(&kitchen.meals().await?)
}

async fn the_plain_claim_lets_one_of_two_through(source: Source) -> Result<()> {
    let (mut outbox, kitchen) = (Outbox::new(Source::Sqlite).await?, Kitchen::new(source).await?);
    let rows = outbox.rows(30);
    let claim_all = async |payload: Option<&str>| {
        let (mut worker, mut claimed) = (Worker::new(&kitchen, source).await?, 0);
        for row in &rows {
            let event = postroom::Received::new(&row.id, outbox.topic())
                .with_key(row.key.clone())
                .with_header("type", row.event_type.clone())
                .with_payload(payload.unwrap_or(&row.payload).to_owned());
            let fingerprint = format!("'{}'", event.claim_id().fingerprint().unwrap_or_default());
            let sql = documented("Claim", source)?.replace(":event_id", &format!("'{}'", row.id));
            let returned = worker.session.rows(&sql.replace(":fingerprint", &fingerprint)).await?;
            claimed += match source {
                Source::MySql => worker.session.rows("SELECT row_count()").await?[0][0].parse()?,
                _ => returned.iter().filter(|returned| returned[0] == row.id).count(),
            };
            worker.session.execute("COMMIT").await?;
        }
        anyhow::Ok(claimed)
    };
    for payload in [Some("another event"), None] {
        let (one, other) = tokio::try_join!(claim_all(payload), claim_all(payload))?;
        assert_eq!(one + other, rows.len());
    }

    // postroom honours these claims as its own.
    outbox.commit(&rows).await?;
    let cook = outbox.run_to(kitchen.database.url()).flag("--apply", super::COOK);
    cook.args("--once --consumer kitchen").succeeds().await?;
    assert_eq!((outbox.unsent().await?, kitchen.cooked().await?), (0, 0));
    Ok(())
}
