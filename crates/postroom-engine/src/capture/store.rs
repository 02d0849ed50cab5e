//! Where a capture keeps its state: where it has some, or else in the first place that it may write to.

use super::CaptureSpec;
use crate::Result;
use crate::contract::StoreSearch;
use crate::store::{Home, StateTables, Store};

/// The second value says that the store is in the destination.
pub(super) async fn find(
    capture: &CaptureSpec,
    log_name: &str,
    search: StoreSearch<'_>,
) -> Result<Option<(Store, bool)>> {
    if capture.is_temporary() {
        return Ok(None);
    }
    let (key, schema) = (&*capture.route.key, capture.route.state_schema.as_deref());
    if let Some(given) = search.given {
        return Ok(Some((Store::Tables(Home::alone(given, key, schema).require().await?), false)));
    }
    let db = capture.db.get().await?;
    let in_source = match Home::alone(&db, key, schema).require().await {
        // They are other routes', then.
        Err(error) if error.is_setup() => None,
        tables => Some(tables?),
    };
    if let Some(tables) = &in_source
        && tables
            .knows(key)
            .await
            .or_else(|error| if error.is_setup() { Ok(false) } else { Err(error) })?
    {
        return Ok(Some((Store::Tables(tables.clone()), false)));
    }
    // A Debezium config's owner expects no tables in the source.
    let in_source = match in_source.filter(|_| capture.is_plain()) {
        Some(tables) if is_usable(&tables).await? => Some(Store::Tables(tables)),
        _ => None,
    };
    let in_destination = async {
        let Some(destination) = search.destination else { return Ok(None) };
        let store = match destination.home().await? {
            Some((db, inbox)) if in_source.is_some() => {
                Store::Tables(Home::beside(&db, &inbox, None).find().await?)
            }
            Some((db, inbox)) => Store::Tables(Home::beside(&db, &inbox, schema).require().await?),
            None => match destination.record_log(log_name) {
                Some(log)
                    if log.exists().await? || in_source.is_none() && log.can_create().await? =>
                {
                    Store::Log(log)
                }
                _ => return Ok(None),
            },
        };
        Ok::<_, crate::Error>((in_source.is_none() || store.knows(key).await?).then_some(store))
    };
    match in_destination.await {
        Ok(Some(store)) => Ok(Some((store, true))),
        // Opening the destination reports it, if it matters.
        Err(error) if in_source.is_none() || error.is_outage() => Err(error),
        Ok(None) | Err(_) => Ok(in_source.map(|store| (store, false))),
    }
}

async fn is_usable(tables: &StateTables) -> Result<bool> {
    if !tables.db().is_true(tables.db().syntax().is_writable_sql()).await? {
        return Ok(false);
    }
    match tables.require_rights().await.and(tables.plan_migration().await) {
        Err(error) if error.is_outage() => Err(error),
        outcome => Ok(outcome.is_ok()),
    }
}
