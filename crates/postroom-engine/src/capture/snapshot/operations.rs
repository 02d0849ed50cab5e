//! `postroom snapshot`: starting, watching and cancelling snapshots from outside the relay.

use async_trait::async_trait;
use postroom::TableName;

use crate::capture::CaptureSpec;
use crate::capture::backend::{Backend, CapturedTable};
use crate::capture::ledger::{Extent, Ledger, REQUESTED, Request};
use crate::capture::selection::Selection;
use crate::contract::{Outlook, SnapshotReport, SnapshotState, Snapshots};
use crate::store::Store;
use crate::{Error, Result};

pub(in crate::capture) fn require_key(table: &impl CapturedTable) -> Result<()> {
    if !table.key().is_empty() {
        return Ok(());
    }
    Err(Error::failed(format!(
        "\"{table}\" has no key, so some of its rows can't be sent again alone"
    ))
    .with_fix("leave out the condition, and a truncate and all its rows are sent"))
}

/// A capture, as far as these commands depend on its database.
#[async_trait]
pub(in crate::capture) trait TakesRequests: Send + Sync {
    type Backend: Backend;

    fn spec(&self) -> &CaptureSpec;

    async fn ledger_without_store(&self) -> Result<Option<Ledger<Self::Backend>>> {
        Ok(None)
    }

    /// Fails unless these tables can be read, with this condition.
    async fn require_readable(&self, tables: &[String], condition: Option<&str>) -> Result<()>;
}

/// With the requests that no relay has taken up yet, whose tables are also returned.
async fn ledger<C: TakesRequests>(
    capture: &C,
    store: Option<&Store>,
) -> Result<(Option<Ledger<C::Backend>>, Vec<String>)> {
    let Some(store) = store else {
        return Ok((capture.ledger_without_store().await?, Vec::new()));
    };
    // In this order, one that is being taken up is seen twice, and not never.
    let requests = Request::waiting(capture.spec(), store, false).await?;
    let (mut ledger, mut requested) =
        (Ledger::read(store, &capture.spec().route.key).await?, Vec::new());
    for request in requests.into_iter().filter_map(|(_, request)| request) {
        ledger.iter_mut().for_each(|ledger| request.apply(ledger));
        if let Request::Start { tables, .. } = request {
            requested.extend(tables);
        }
    }
    Ok((ledger, requested))
}

/// The followed tables that `names` chooses. No names choose all.
async fn choose<'n, C: TakesRequests>(
    capture: &C,
    now: Outlook<'n>,
    names: &[TableName],
) -> Result<(&'n Store, Ledger<C::Backend>, Vec<String>)> {
    let name = &capture.spec().route.name;
    let store = now.store.ok_or_else(|| {
        Error::failed(format!(
            "route \"{name}\" has no state through which its relay could be asked"
        ))
        .with_fix("name the route's --to or --state; or start the relay with --snapshot TABLE")
    })?;
    let ledger = ledger(capture, Some(store)).await?.0.ok_or_else(|| {
        Error::failed(format!("route \"{name}\" has not run yet, or keeps its state elsewhere"))
            .with_fix("give the same --name, --to and --state as to `postroom run`")
    })?;
    let followed = ledger.tables.iter().filter(|(_, entry)| entry.is_followed());
    let followed = Vec::from_iter(followed.map(|(name, _)| name.clone()));
    let selection = Selection::new(names, &capture.spec().default_schema);
    if let Some(unknown) =
        selection.items().find(|it| !followed.iter().any(|name| it.includes_name(name)))
    {
        let fix =
            crate::base::error::nearest(&unknown.to_string(), followed.iter().map(String::as_str))
                .map_or("name captured tables, as SCHEMA.NAME".to_owned(), |near| {
                    format!("did you mean \"{near}\"?")
                });
        return Err(
            Error::failed(format!("route \"{name}\" doesn't capture \"{unknown}\"")).with_fix(fix)
        );
    }
    let is_chosen = |name: &String| selection.is_empty() || selection.includes_name(name);
    Ok((store, ledger, followed.into_iter().filter(is_chosen).collect()))
}

#[async_trait]
impl<C: TakesRequests> Snapshots for C {
    async fn start(
        &self,
        now: Outlook<'_>,
        names: &[TableName],
        condition: Option<&str>,
    ) -> Result<Vec<String>> {
        let (store, _, tables) = choose(self, now, names).await?;
        self.require_readable(&tables, condition).await?;
        let request =
            Request::Start { tables: tables.clone(), condition: condition.map(str::to_owned) };
        request.submit(self.spec(), store).await.map(|()| tables)
    }

    async fn cancel(&self, now: Outlook<'_>, names: &[TableName]) -> Result<Vec<SnapshotReport>> {
        let (store, ledger, tables) = choose(self, now, names).await?;
        let mut cancelled = reports(&ledger, &[]);
        cancelled.retain(|report| tables.contains(&report.table));
        let tables = Vec::from_iter(cancelled.iter().map(|report| report.table.clone()));
        for report in cancelled.iter().filter(|report| report.reason != REQUESTED) {
            let problem = format!(
                "copies of \"{}\" stay wrong or incomplete: its snapshot was needed because {}",
                report.table, report.reason
            );
            Error::failed(problem)
                .with_fix("empty them, and run `postroom snapshot start` for the table")
                .warn();
        }
        if !tables.is_empty() {
            Request::Cancel { tables }.submit(self.spec(), store).await?;
        }
        Ok(cancelled)
    }

    async fn list(&self, now: Outlook<'_>, names: &[TableName]) -> Result<Vec<SnapshotReport>> {
        let (ledger, requested) = ledger(self, now.store).await?;
        let (mut all, selection) = (
            reports(&ledger.unwrap_or_default(), &requested),
            Selection::new(names, &self.spec().default_schema),
        );
        all.retain(|report| selection.is_empty() || selection.includes_name(&report.table));
        Ok(all)
    }
}

fn reports<B: Backend>(ledger: &Ledger<B>, requested: &[String]) -> Vec<SnapshotReport> {
    let all = ledger
        .tables
        .iter()
        .flat_map(|(name, entry)| entry.snapshots.iter().map(move |it| (name, it)));
    let report = |(table, snapshot): (&String, &crate::capture::ledger::Snapshot)| {
        let progress = &snapshot.progress;
        SnapshotReport {
            table: table.clone(),
            state: match () {
                () if ledger.header.is_paused => SnapshotState::Paused,
                () if snapshot.problem.is_some() => SnapshotState::HeldUp,
                () if progress.rows > 0 || progress.has_truncated => SnapshotState::Reading,
                () if requested.contains(table) => SnapshotState::Requested,
                () => SnapshotState::Waiting,
            },
            reason: snapshot.reason.clone(),
            condition: if let Extent::Where(sql) = &snapshot.extent {
                Some(sql.clone())
            } else {
                None
            },
            truncates: snapshot.truncates,
            rows: progress.rows,
            estimated_rows: progress.estimated_rows.filter(|estimate| *estimate >= progress.rows),
            seconds_left: progress.seconds_left(),
            problem: snapshot.problem.as_ref().map(|(message, _)| message.clone()),
            fix: snapshot.problem.as_ref().and_then(|(_, fix)| fix.clone()),
        }
    };
    all.map(report).collect()
}
