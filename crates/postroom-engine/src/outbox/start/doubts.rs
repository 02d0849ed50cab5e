//! Columns that may say whether or when a row is to be sent, and that the route would not heed.
//!
//! They are looked for only while the layout is a guess. A column that comes later changes nothing.

use strum::IntoEnumIterator;

use crate::outbox::libraries::Library;
use crate::outbox::roles::squash;
use crate::outbox::{Marker, Outbox, OutboxSpec};
use crate::spec::{Mapping, Risk, Role, RouteSpec};
use crate::sql::{Column, Database, DialectExt, Kind};
use crate::{Error, Result};

/// How a word of such a column's name begins.
const STATES: &str = "status state";
const OUTCOMES: &str = "complet process publish sent dispatch deliver relayed forwarded handled done \
    acked abandon cancel block dead fail discard skip deleted expir pending";
const TIMES: &str = "avail schedul delay due visib enqueue next notbefore retryat retryafter runat \
    runafter execut fire defer hold until after sendat sendon publishat deliverat";
/// A column with such a word would be misread in any role.
const NO_ROLE: &str =
    "abandon cancel block dead fail discard skip deleted expir pending seconds millis minutes";
/// These count or name something instead.
const OTHER_MEANINGS: &str = "count attempts retries id by reason error";
/// Statuses of rows that nobody expects to be sent.
const ENDINGS: &str =
    "'failed', 'dead', 'cancelled', 'canceled', 'discarded', 'skipped', 'expired'";
/// Only some rows are looked at, as the table may be huge.
const ROWS_SAMPLED: usize = 10_000;

pub(crate) async fn require_none(
    db: &Database,
    outbox: &Outbox,
    spec: &OutboxSpec,
    route: &RouteSpec,
) -> Result<()> {
    if !outbox.is_guessed || outbox.has_own_columns() || route.accepts(Risk::Columns) {
        return Ok(());
    }
    let mapping = &Library::of(&outbox.table).complete(&spec.mapping);
    let mut doubts = Vec::from_iter(of_status(db, outbox, mapping).await?);
    doubts.extend(
        outbox.table.columns.iter().filter_map(|column| of_unused(column, outbox, mapping)),
    );
    if doubts.is_empty() {
        return Ok(());
    }
    let (problems, fixes): (Vec<_>, Vec<_>) = doubts.into_iter().unzip();
    Err(Error::failed(format!("table \"{}\": {}", outbox.table.name, problems.join("; "))).with_fix(format!(
        "{}; --where can leave rows out by any column; to go on regardless, pass --accept-risk {}",
        fixes.join("; "),
        Risk::Columns
    )))
}

/// A column's words, and each two neighbours as one, however its name is spelt.
fn words(name: &str) -> Vec<String> {
    let mut words = vec![String::new()];
    let before = [' '].into_iter().chain(name.chars());
    for (before, c) in before.zip(name.chars()) {
        if !c.is_alphanumeric() || c.is_uppercase() && before.is_lowercase() {
            words.push(String::new());
        }
        words
            .last_mut()
            .into_iter()
            .for_each(|word| word.extend(c.to_lowercase().filter(|c| c.is_alphanumeric())));
    }
    let whole = squash(name);
    let bare = ["is", "was", "date"].iter().filter_map(|prefix| whole.strip_prefix(prefix));
    let pairs = Vec::from_iter(words.windows(2).map(|pair| pair.concat()));
    words.into_iter().chain(pairs).chain(bare.map(str::to_owned)).collect()
}

/// The role that a column's name and type hint at.
fn hint(column: &Column, holds_time: bool) -> Option<Role> {
    let words = words(&column.name);
    let begins = |list: &str| {
        list.split_whitespace().any(|start| words.iter().any(|w| w.starts_with(start)))
    };
    let is = |list: &str| list.split(' ').any(|whole| words.iter().any(|word| word == whole));
    let is_named_as_time = column.kind == Kind::Time || is("at on time date utc until after for");
    let is_flag = matches!(column.kind, Kind::Boolean | Kind::Bit | Kind::Integer);
    let is_constant = |sql: &str| sql.starts_with(|c: char| c == '\'' || c.is_ascii_digit());
    let is_always_filled = match &column.default {
        Some(default) => !is_constant(default.trim_start_matches(['(', '-'])),
        None => !column.nullable && holds_time,
    };
    match () {
        () if is(OTHER_MEANINGS) => None,
        // Only its type or its default has kept it from that role.
        () if Role::NotBefore.is_usual_name(&column.name) => Some(Role::NotBefore),
        () if Role::SentFlag.is_usual_name(&column.name) && column.kind != Kind::Time => {
            Some(if is_flag { Role::SentFlag } else { Role::Status })
        }
        () if Role::SentAt.is_usual_name(&column.name) && !is_always_filled => Some(Role::SentAt),
        () if holds_time && (is_named_as_time || is_flag) && begins(TIMES) => Some(Role::NotBefore),
        // A time that is always filled in says nothing of whether.
        () if holds_time && is_named_as_time => {
            ((column.nullable || column.default.is_some()) && !is_always_filled && begins(OUTCOMES)
                || begins("expir"))
            .then_some(Role::SentAt)
        }
        () if is(STATES)
            || squash(&column.name).starts_with("status")
            || squash(&column.name).ends_with("status") =>
        {
            Some(Role::Status)
        }
        () if is_flag && begins(OUTCOMES) => Some(Role::SentFlag),
        // Such as `done char(1) DEFAULT 'N'`.
        () => (column.default.as_deref().is_some_and(is_constant) && begins(OUTCOMES))
            .then_some(Role::Status),
    }
}

fn of_unused(column: &Column, outbox: &Outbox, mapping: &Mapping) -> Option<(String, String)> {
    let (name, layout) = (&column.name, &outbox.layout);
    // The user has chosen among the columns that have a name for the role.
    let was_passed_over =
        |(role, chosen): (&Role, &String)| role.is_usual_name(name) && role.is_usual_name(chosen);
    let is_used = Role::iter()
        .any(|role| layout.column(role).is_some_and(|other| other.name == *name))
        || mapping.columns.iter().any(was_passed_over)
        || outbox.filter_columns().any(|other| other.name == *name)
        || Library::of(&outbox.table).is_bookkeeping(name);
    let role =
        hint(column, outbox.dialect().syntax().time_of(column).is_some()).filter(|_| !is_used)?;
    let (what, waiver) =
        if role == Role::NotBefore { ("when", role) } else { ("whether", Role::Status) };
    let statuses =
        if role == Role::Status { " --unsent-status VALUE --sent-status VALUE" } else { "" };
    let words = words(name);
    let means_otherwise =
        NO_ROLE.split(' ').any(|start| words.iter().any(|w| w.starts_with(start)));
    let cure = match !means_otherwise && role.fits(column, outbox.dialect()) {
        true => format!("pass --column {role}={name}{statuses}"),
        false => "say in --where which rows are to be sent".to_owned(),
    };
    let or_waive =
        layout.column(waiver).is_none().then(|| format!(", and if not, `--column {waiver}=`"));
    (!mapping.waives(waiver) && !mapping.waives(role)).then(|| {
        (
            format!("column \"{name}\" may say {what} a row is to be sent"),
            format!("if \"{name}\" does, {cure}{}", or_waive.unwrap_or_default()),
        )
    })
}

/// A status that was taken for the marker unasked must look like one.
async fn of_status(
    db: &Database,
    outbox: &Outbox,
    mapping: &Mapping,
) -> Result<Option<(String, String)>> {
    let markers = &outbox.layout.markers;
    let Some(status) = markers.iter().find(|marker| marker.role() == Role::Status) else {
        return Ok(None);
    };
    if mapping.unsent_status.is_some() {
        return Ok(None);
    }
    let (name, dialect) = (&status.column.name, outbox.dialect());
    let is_asked_for = mapping.sent_status.is_some() || mapping.columns.contains_key(&Role::Status);
    let sent_elsewhere = markers.iter().find(|marker| marker.is_time());
    let sent_elsewhere = sent_elsewhere
        .map(|time| format!("{} AND {}", time.sent_sql(dialect), status.unsent_sql(dialect)));
    let text = format!("lower(trim(CAST({} AS char(20))))", outbox.quote(&status.column));
    let is_unknown =
        status.strange_sql(dialect).map(|sql| format!("{sql} AND {text} NOT IN ({ENDINGS})"));
    let problem = if status.statuses().is_some_and(|(unsent, _)| unsent.is_none()) {
        format!("column \"{name}\" has no default, so it is unclear which status means unsent")
    } else if !is_asked_for && status.check().is_ok() && !status.has_usual_statuses() {
        format!("column \"{name}\" may not say whether a row was sent, and would be overwritten")
    } else if let Some(value) = sample(db, outbox, status, is_unknown).await? {
        format!("rows with status {value:?} would never be sent")
    } else if let Some(value) = sample(db, outbox, status, sent_elsewhere).await? {
        format!(
            "rows with status {value:?} would be sent, though they have a time at which they were"
        )
    } else {
        return Ok(None);
    };
    let fix = "pass --unsent-status VALUE[,VALUE] and --sent-status VALUE, or `--column status=` if \
               that column says nothing about sending";
    Ok(Some((problem, fix.to_owned())))
}

/// The status of some row that meets `condition`.
pub(super) async fn sample(
    db: &Database,
    outbox: &Outbox,
    status: &Marker,
    condition: Option<String>,
) -> Result<Option<String>> {
    let Some(condition) = condition.filter(|_| status.check().is_ok()) else { return Ok(None) };
    let markers =
        Vec::from_iter(outbox.layout.markers.iter().map(|marker| outbox.quote(&marker.column)));
    let sql = format!(
        "SELECT {} FROM (SELECT {} FROM {} WHERE {} LIMIT {ROWS_SAMPLED}) AS sample WHERE {condition} LIMIT 1",
        outbox.quote(&status.column),
        markers.join(", "),
        outbox.quoted_name(),
        outbox.filter_sql().as_deref().unwrap_or("1 = 1"),
    );
    // A status that the column can't hold is for the dry run to report.
    match db.optional_value(sql).await {
        Err(error) if error.is_outage() => Err(error),
        found => Ok(found.ok().flatten()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_hint_at_roles_however_they_are_spelt() {
        for (name, kind, role) in [
            ("StatusName", Kind::Text, Some(Role::Status)),
            ("delivery_state", Kind::Text, Some(Role::Status)),
            ("abandoned_at", Kind::Time, Some(Role::SentAt)),
            ("DateRelayed", Kind::Time, Some(Role::SentAt)),
            ("iscancelled", Kind::Boolean, Some(Role::SentFlag)),
            ("nextattempttime", Kind::Time, Some(Role::NotBefore)),
            ("scheduledFor", Kind::Time, Some(Role::NotBefore)),
            ("run_at", Kind::Integer, Some(Role::NotBefore)),
            ("failure_count", Kind::Integer, None),
            ("processed_by", Kind::Text, None),
            ("consent", Kind::Boolean, None),
            ("statement", Kind::Text, None),
            ("updated_at", Kind::Time, None),
        ] {
            let column =
                Column { name: name.to_owned(), kind, nullable: true, ..Column::default() };
            assert_eq!(hint(&column, matches!(kind, Kind::Time | Kind::Integer)), role, "{name}");
        }
    }
}
