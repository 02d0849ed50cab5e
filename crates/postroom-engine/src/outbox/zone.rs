//! The zone of an outbox's times, for columns that don't store one.

use super::Layout;
use crate::sql::{Column, Database, unless_utc};
use crate::{Error, Result};

/// Where a column's default takes its time from.
#[derive(Clone, PartialEq)]
enum Clock {
    Zone(Option<String>),
    Session,
}

fn clock_of(column: &Column) -> Option<Clock> {
    let default = column.default.as_deref().filter(|_| column.has_no_zone)?;
    let has = |word: &str| default.to_lowercase().contains(word);
    if has("utc") {
        return Some(Clock::Zone(None));
    }
    if has("'localtime'") {
        return Some(Clock::Zone(Some("localtime".to_owned())));
    }
    match default.split('\'').nth(1) {
        Some(zone) if has("time zone '") || has("timezone('") => {
            Some(Clock::Zone(unless_utc(zone)))
        }
        _ => ["now", "current_", "localtime", "_timestamp", "sysdate"]
            .into_iter()
            .any(has)
            .then_some(Clock::Session),
    }
}

impl Layout {
    /// A column is in the zone that was `given`, else in that of its default, else in that of
    /// `created_at`. With none of these it is taken for UTC, and in doubt unless the server is too.
    pub(super) async fn find_zones(&mut self, db: &Database, given: Option<&str>) -> Result<()> {
        let given = given.map(|zone| Clock::Zone(unless_utc(zone)));
        let of_table = self.created_at.as_ref().and_then(clock_of);
        let marks = self.markers.iter_mut().filter(|marker| marker.is_time());
        let columns = self.created_at.iter_mut().chain(&mut self.not_before);
        let mut of_server = None;
        for column in columns.chain(marks.map(|mark| &mut mark.column)).filter(|c| c.has_no_zone) {
            let clock = given.clone().or(clock_of(column)).or(of_table.clone());
            if let Some(Clock::Zone(zone)) = clock {
                column.zone = zone;
                require_known(db, column).await?;
                continue;
            }
            if of_server.is_none() {
                of_server = Some(db.catalog().default_zone(db).await?);
            }
            match (clock, of_server.clone().flatten()) {
                (None, Some(_)) => self.in_unknown_zone.push(column.name.clone()),
                (_, zone) => column.zone = zone,
            }
        }
        Ok(())
    }

    /// For a column whose times decide what is sent or deleted.
    pub(super) fn require_zone(&self, column: Option<&Column>) -> Result<()> {
        let Some(column) = column.filter(|c| self.in_unknown_zone.contains(&c.name)) else {
            return Ok(());
        };
        Err(Error::failed(format!(
            "the times in column \"{}\" have no zone, and may be in UTC or in the server's",
            column.name
        ))
        .with_fix("pass the zone that the application writes them in, as in --time-zone UTC"))
    }
}

/// MySQL answers an unknown zone with NULL.
async fn require_known(db: &Database, column: &Column) -> Result<()> {
    let Some(zone) = &column.zone else { return Ok(()) };
    let is_known =
        match db.is_true(format!("SELECT {} IS NOT NULL", db.syntax().now_in(column))).await {
            Err(error) if error.is_outage() => return Err(error),
            answer => answer == Ok(true) && super::dialect::of(db.dialect()).may_know_zone(zone),
        };
    let fix = "pass --time-zone with a name that it knows, or an offset such as +02:00; MySQL \
               knows names once its time zone tables are loaded, and SQLite only UTC and localtime";
    let unknown =
        || Error::failed(format!("the database knows no time zone {zone:?}")).with_fix(fix);
    is_known.then_some(()).ok_or_else(unknown)
}
