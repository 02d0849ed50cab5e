//! An outbox as format 1 left it.

use anyhow::{Result, ensure};
use testkit::{Ledger, Postroom, Record, Row};

use super::frozen::Frozen;
use super::{event_id, parked};
use crate::fixture::{Outbox, Source, ledger_of, postroom};

/// The stored hashes cover the header `source`, which by default names the database.
const SOURCE_NAME: &str = "--source-name shop.outbox";

/// What the fixtures `outbox-*.sql` have parked.
pub(super) const PARKED_AT_FIRST: &str = "2 rejected, 3 waiting, 4 rejected, 5 waiting, 8 waiting";
/// The same after a run, which sends 8 and parks 10.
pub(super) const PARKED_AFTER_A_RUN: &str =
    "2 rejected, 3 waiting, 4 rejected, 5 waiting, 10 waiting";

pub(super) struct Released {
    pub(super) outbox: Outbox,
    /// The table's rows as they were loaded.
    rows: Vec<Row>,
}

impl Released {
    /// With sent, parked, dropped and unsent events.
    pub(super) async fn new(source: Source) -> Result<Self> {
        Self::load(source, &format!("outbox-{}", source.mode()), "").await
    }

    pub(super) async fn load(source: Source, fixture: &str, kafka_url: &str) -> Result<Self> {
        let outbox = Outbox::absent(source).await?;
        let frozen = Frozen::of(&outbox.database).with("kafka", kafka_url);
        frozen.load(&["state-tables", "outbox-table", fixture]).await?;
        let sql = "SELECT id, aggregate_type, aggregate_id, payload FROM outbox ORDER BY seq";
        let row = |row: &Vec<String>| Row {
            id: row[0].clone(),
            payload: row[3].clone(),
            ..Row::new(&row[1], &row[2])
        };
        let rows = outbox.database.rows(sql).await?.iter().map(row).collect();
        Ok(Self { outbox, rows })
    }

    /// Of the events with these numbers.
    pub(super) fn ledger(&self, numbers: &[usize]) -> Ledger {
        let ids: Vec<_> = numbers.iter().copied().map(event_id).collect();
        let ledger = ledger_of(self.rows.iter().filter(|row| ids.contains(&row.id)));
        assert_eq!(ledger.len(), numbers.len(), "the fixture lacks some of {numbers:?}");
        ledger
    }

    pub(super) fn command(&self, arguments: &str) -> Postroom {
        self.outbox.command(arguments).args(SOURCE_NAME)
    }

    /// With no `--mode`, `--on-sent` or `--retention`, since the route has recorded them.
    pub(super) fn once(&self) -> Postroom {
        self.command("run --to stdout --once")
    }

    pub(super) async fn parked(&self) -> Result<String> {
        parked(&self.command("parked list --json")).await
    }

    /// The first run sends what was unsent or retried, and keeps the parked events' keys blocked.
    pub(super) async fn check_first_run(&self) -> Result<()> {
        let exit = self.once().exits(3).await?;
        ensure!(!exit.stderr.contains("recovering"), "the route saw a gap where there is none");
        self.ledger(&[8, 9]).check_exactly_once(&exit.records()?)?;
        let parked = self.parked().await?;
        ensure!(parked == PARKED_AFTER_A_RUN, "these are parked: {parked}");
        Ok(())
    }

    /// After the first run, a retry sends all the rest, once.
    pub(super) async fn check_retry(&self) -> Result<()> {
        self.command("parked retry --all").succeeds().await?;
        let records = [self.drain().await?, self.drain().await?].concat();
        self.ledger(&[2, 3, 4, 5, 10]).check_exactly_once(&records)?;
        let left = (self.outbox.unsent().await?, self.outbox.parked().await?);
        ensure!(left == (0, 0), "{} rows are unsent, and {} events parked", left.0, left.1);
        Ok(())
    }

    /// Fails unless the route refuses to send anywhere but to `destination`.
    pub(super) async fn check_bound_to(&self, destination: &str) -> Result<()> {
        let elsewhere = Source::Sqlite.database().await?;
        postroom("init --inbox").arg(elsewhere.url()).succeeds().await?;
        let refused = self.command("run --once").flag("--to", elsewhere.url()).exits(1).await?;
        refused.explains(&[destination, "--take-over"])?;
        ensure!(elsewhere.count("inbox").await? == 0, "events reached the other destination");
        Ok(())
    }

    pub(super) async fn drain(&self) -> Result<Vec<Record>> {
        self.once().succeeds().await?.records()
    }
}
