//! One look at the unsent rows of a tailed table.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use crate::Result;
use crate::outbox::Handle;
use crate::outbox::reading::OpenOutbox;
use crate::sql::Fields;

/// Beyond the rows that are on their way.
const ROWS_LISTED: usize = 5000;
/// Looks get one part in this many of the time, since without an index each reads the whole table.
const TIME_SHARE: u32 = 30;
/// The same while they wade through a stuck key's rows, which the other keys' delay would show.
const TIME_SHARE_BESIDE_STUCK: u32 = 300;
const QUICK: Duration = Duration::from_millis(30);

pub(super) struct ListedRow {
    pub(super) locator: String,
    pub(super) handle: Handle,
    /// In the order of writing.
    pub(super) place: f64,
    /// Like every time here, in seconds since 1970 on the database's clock.
    pub(super) due: f64,
}

#[derive(Default)]
pub(super) struct Listing {
    /// Due rows that weren't delayed, in the order of writing. Most are about to come in the stream.
    pub(super) ordinary: Vec<ListedRow>,
    /// If there are more of them, the place up to which all are listed.
    pub(super) listed_up_to: Option<f64>,
    /// In the order in which they fell due.
    pub(super) delayed: Vec<ListedRow>,
    pub(super) has_more_delayed: bool,
    pub(super) now: f64,
    /// No row that isn't listed falls due before this.
    pub(super) next_due: Option<f64>,
    /// Any insert of a listed row was committed before this.
    pub(super) barrier: u64,
    /// How long the next look should wait, unless something calls for it.
    pub(super) rest: Duration,
}

impl Listing {
    /// A row leaves `on_its_way` only once it is marked or parked, so that is copied beforehand.
    pub(super) async fn take(open: &OpenOutbox, on_its_way: HashSet<String>) -> Result<Self> {
        let OpenOutbox { db, outbox, rows, .. } = open;
        let began = Instant::now();
        let (table, limit) = (outbox.quoted_name(), on_its_way.len() + ROWS_LISTED);
        let (is_waiting, due) = (rows.is_waiting_sql().await?, outbox.due_seconds_sql());
        let place = outbox.layout.seq.as_ref().map(|seq| outbox.quote(seq));
        let (locator, handle) = (
            outbox.handle_sql(outbox.locator_column()?),
            outbox.handle_sql(outbox.handle_column()?),
        );
        let select = |part: &str, condition: &str, order: &str| {
            format!(
                "SELECT '{part}' AS postroom_part, {locator} AS postroom_locator, {handle} AS postroom_handle,
                        {} AS postroom_place, {} AS postroom_due
                 FROM {table} WHERE {is_waiting} AND {condition} ORDER BY {order}",
                place.clone().or(outbox.written_seconds_sql()).as_deref().unwrap_or("0"),
                due.as_deref().unwrap_or("0"),
            )
        };
        let mut script = format!(
            "{} SELECT 'now' AS postroom_part, {} AS postroom_due;",
            outbox.layout.seq.as_ref().map_or("", |_| outbox.sql().before_polling()),
            db.syntax().now_seconds(),
        );
        let timed = outbox.has_fallen_due_sql().zip(outbox.is_early_sql()).zip(outbox.due_term());
        if let Some(((is_due, is_early), term)) = timed {
            // Delayed rows first, so that whatever was written before them is listed too.
            let (until, order) = (
                outbox.delayed_until_sql().unwrap_or("NULL".to_owned()),
                outbox.order_terms().join(", "),
            );
            // It keeps the planner from walking the whole table for the order.
            let fence = outbox.sql().subquery_fence();
            script += &format!(
                "{} LIMIT 1; {} LIMIT {limit};
SELECT * FROM ({} {fence}) timed ORDER BY postroom_place, postroom_handle LIMIT {limit};",
                select("next", &is_early, &term),
                select(
                    "delayed",
                    &format!("{is_due} AND {until} IS NOT NULL"),
                    &format!("{term}, {order}")
                ),
                select("timed", &format!("{is_due} AND {until} IS NULL"), &term),
            );
        }
        script += &format!(
            "{} LIMIT {limit}",
            select("untimed", &outbox.is_untimed_sql(), &outbox.untimed_order_sql())
        );

        // It takes as long as there are parked rows. The watchdog notices a lost database.
        let found = db.without_time_limit().query(db.reading_bytes(&script)).await?;
        let of = |part| found.iter().filter(move |row| row.text("postroom_part") == Ok(part));
        let time = |part| of(part).next().map(|row| row.get::<f64>("postroom_due")).transpose();
        let read = |row: &Fields| {
            let handle: Handle = outbox.require_handle(row.optional("postroom_handle")?)?;
            Ok(ListedRow {
                locator: row.optional("postroom_locator")?.unwrap_or_else(|| handle.clone()),
                place: row.optional("postroom_place")?.unwrap_or(f64::NEG_INFINITY),
                due: row.optional("postroom_due")?.unwrap_or_default(),
                handle,
            })
        };
        let [delayed, timed, untimed] = ["delayed", "timed", "untimed"]
            .map(|part| of(part).map(read).collect::<Result<Vec<_>>>());
        let (mut delayed, timed, mut ordinary) = (delayed?, timed?, untimed?);

        let listed_up_to = [&timed, &ordinary]
            .into_iter()
            .filter_map(|rows| Some(rows.get(limit - 1)?.place))
            .reduce(f64::min);
        let last_delayed = delayed.get(limit - 1).map(|row| row.due);
        if !timed.is_empty() {
            ordinary.extend(timed);
            ordinary.sort_by(|one, other| one.place.total_cmp(&other.place));
            ordinary.retain(|row| listed_up_to.is_none_or(|last| row.place <= last));
        }
        for rows in [&mut ordinary, &mut delayed] {
            rows.retain(|row| !on_its_way.contains(&row.locator));
        }
        let is_empty = ordinary.is_empty() && delayed.is_empty();
        let took = began.elapsed();
        let has_waded = took > QUICK && rows.are_many().await?;
        Ok(Self {
            rest: took * if has_waded { TIME_SHARE_BESIDE_STUCK } else { TIME_SHARE },
            now: time("now")?.unwrap_or_default(),
            next_due: last_delayed.or(time("next")?),
            has_more_delayed: last_delayed.is_some(),
            barrier: if is_empty { 0 } else { super::log_of(db)?.present_offset(db).await? },
            ordinary,
            listed_up_to,
            delayed,
        })
    }
}
