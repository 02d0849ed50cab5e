//! Foreign keys whose actions change a captured table. InnoDB logs none of those rows.
//!
//! # Why none is missed
//!
//! `ON UPDATE` acts only when a row of the parent changes its key. If the parent is captured, the stream
//! shows that, and the rows that now refer to the new key get a snapshot. Nothing tells which rows
//! `ON DELETE` has removed, or which keys they had before `ON UPDATE` changed those. Such a table is refused.

use postroom::Dialect;
use postroom_model::mysql::{ForeignKey, ReferentialAction};
use postroom_model::{Row, Value};

use super::Capture;
use super::survey::{Captured, Survey};
use crate::capture::backend::CapturedTable;
use crate::spec::Risk;

pub(super) const FIX: &str = "make it RESTRICT and have the application or a trigger change those rows, or \
                              leave the table out of the capture";

/// A foreign key that acts on updates alone, from its parent's side.
pub(super) struct Referrer {
    /// In the ledger.
    pub(super) child: String,
    /// Each of the child's columns, with the place of the parent's.
    columns: Vec<(String, usize)>,
    sets_null: bool,
}

fn acting_keys(table: &Captured) -> impl Iterator<Item = &ForeignKey> {
    let keys = table.definition.foreign_keys.iter();
    keys.filter(|key| [key.on_delete, key.on_update] != [ReferentialAction::Restrict; 2])
}

fn are_of_concern(capture: &Capture) -> bool {
    !capture.needs_only_inserts() && !capture.is_temporary()
}

/// The tables with a foreign key that the route can't follow, each with what is wrong.
pub(super) fn unfollowed<'s>(capture: &Capture, survey: &'s Survey) -> Vec<(&'s Captured, String)> {
    let of_table = |table: &'s Captured| {
        let key =
            acting_keys(table).find(|key| Referrer::new(capture, survey, table, key).is_none())?;
        let ForeignKey { name, referenced_database, referenced_table, .. } = key;
        let problem = format!(
            "foreign key {name} changes rows of \"{table}\" when {referenced_database}.{referenced_table} \
             changes, and the binlog has no such rows"
        );
        Some((table, problem))
    };
    survey.captured.iter().filter(|_| are_of_concern(capture)).filter_map(of_table).collect()
}

/// Those that refer to `parent`, unless the route does without.
pub(super) fn referrers(capture: &Capture, survey: &Survey, parent: &Captured) -> Vec<Referrer> {
    let is_followed = are_of_concern(capture) && !capture.route.accepts(Risk::Cascades);
    let children = survey.captured.iter().filter(|_| is_followed);
    let keys = children.flat_map(|child| acting_keys(child).map(move |key| (child, key)));
    keys.filter(|(_, key)| {
        key.referenced_database == parent.schema() && key.referenced_table == parent.name()
    })
    .filter_map(|(child, key)| Referrer::new(capture, survey, child, key))
    .collect()
}

impl Referrer {
    /// `None` if its action can't be followed.
    fn new(capture: &Capture, survey: &Survey, child: &Captured, key: &ForeignKey) -> Option<Self> {
        let parent = survey.get(&key.referenced_database, &key.referenced_table)?;
        let referenced = match key.referenced_columns.is_empty() {
            true => &parent.definition.primary_key,
            false => &key.referenced_columns,
        };
        let is_same = |one: &String, other: &String| one.to_lowercase() == other.to_lowercase();
        let overlap = |these: &[String], those: &[String]| {
            these.iter().any(|one| those.iter().any(|other| is_same(one, other)))
        };
        let place = |name| parent.definition.columns.iter().position(|it| is_same(&it.name, name));
        let places = referenced.iter().map(place).collect::<Option<Vec<_>>>()?;
        let can_be_followed = key.on_delete == ReferentialAction::Restrict
            && !child.key().is_empty()
            && !overlap(&key.columns, child.key())
            && acting_keys(parent).all(|further| !overlap(&further.columns, referenced))
            && capture.may_read(child.schema(), child.name());
        can_be_followed.then(|| Self {
            child: child.ledger_name(),
            columns: key.columns.iter().cloned().zip(places).collect(),
            sets_null: key.on_update == ReferentialAction::SetNull,
        })
    }

    /// The condition for the child's rows that this update of the parent may have changed, if any.
    pub(super) fn affected_by(&self, before: &Row, after: &Row) -> Option<String> {
        let has_changed = self.columns.iter().any(|(_, at)| before.get(*at) != after.get(*at));
        let equality = |(name, at): &(String, usize)| {
            let name = Dialect::MySql.identifier(name);
            match after.get(*at).filter(|_| !self.sets_null) {
                Some(Value::Binary(bytes)) => format!("{name} = x'{}'", hex::encode(bytes)),
                Some(Value::Text(text)) => {
                    format!("{name} = {}", Dialect::MySql.literal(&String::from_utf8_lossy(text)))
                }
                _ => format!("{name} IS NULL"),
            }
        };
        has_changed.then(|| Vec::from_iter(self.columns.iter().map(equality)).join(" AND "))
    }
}
