//! Where a route's columns are in the WAL's rows.

use postroom_model::Relation;

use crate::outbox::Outbox;
use crate::outbox::recorded_layout::RecordedColumn;
use crate::outbox::tail::positions::Positions;
use crate::sql::{Column, Kind, Table};
use crate::{Error, Result};

const BYTEA_OID: u32 = 17;
const OID_OID: u32 = 26;

impl Positions {
    /// Reads the relation by the newest of the route's layouts that fits it.
    pub(in crate::outbox::tail) fn of(
        relation: &Relation,
        outbox: &Outbox,
        settles_rows: bool,
    ) -> Result<Self> {
        let tries =
            outbox.recorded.history().map(|then| Self::by(then, relation, outbox, settles_rows));
        let first_fit =
            tries.reduce(|earlier, later| earlier.or_else(|error| later.or(Err(error))));
        first_fit.unwrap_or_else(|| Err(Error::failed("the route has no layout")))
    }

    fn by<'r>(
        then: impl Fn(&Column) -> Option<&'r RecordedColumn>,
        relation: &Relation,
        outbox: &Outbox,
        settles_rows: bool,
    ) -> Result<Self> {
        let unfit = |problem: String| {
            Error::failed(format!("the WAL's next event {problem}")).with_fix(
                "if a column was renamed since, give it the name that it had then, until the older \
                 events are through",
            )
        };
        let place_of = |name: &str| relation.columns.iter().position(|column| column.name == name);
        let mut numbered = Vec::new();
        let mut find = |column: &Column, is_needed: bool| {
            let then = then(column);
            let name = then.map_or(&column.name, |then| &then.name);
            let position = place_of(name).or_else(|| {
                fixed_place(&outbox.table, column).filter(|place| *place < relation.columns.len())
            });
            numbered.extend(then.map(|then| then.number).zip(position));
            match position {
                None if is_needed => Err(unfit(format!("has no column \"{name}\""))),
                position => Ok(position),
            }
        };

        let (mut shape, mut is_as_now) = (Vec::new(), true);
        for (field, column) in outbox.shape.columns.iter().enumerate() {
            let position = find(column, !outbox.shape.is_optional(field))?;
            // A migration fills the new column by an update, which the stream doesn't show.
            let predecessor =
                outbox.recorded.dropped_predecessor(&outbox.table, column).and_then(place_of);
            let mut places = Vec::new();
            for position in position.into_iter().chain(predecessor) {
                let type_oid = relation.columns[position].type_oid;
                let is_same_type = type_oid == column.type_oid;
                if !is_same_type && (type_oid == OID_OID || column.kind == Kind::LargeObject) {
                    let problem = format!(
                        "\"{}\" has changed to or from a large object since the WAL's next event",
                        column.name
                    );
                    return Err(Error::failed(problem)
                        .with_fix("change it back, until the older events are through"));
                }
                let was_binary = is_same_type && column.kind == Kind::Bytes
                    || type_oid == BYTEA_OID
                    || outbox.recorded.is_binary_type(type_oid);
                is_as_now &= is_same_type;
                places.push((position, was_binary));
            }
            is_as_now &= position.is_some() && predecessor.is_none();
            shape.push(places);
        }
        let positions = Self::with_shape(shape, is_as_now, outbox, settles_rows, find)?;
        // Columns keep their order, which shows when two have swapped names.
        numbered.sort();
        if !numbered.is_sorted_by_key(|(_, position)| position) {
            return Err(unfit("has its columns in another order than the table".to_owned()));
        }
        Ok(positions)
    }
}

/// Where every row of the WAL has `column`, under whichever name, if no column before it was ever
/// dropped or is left out.
fn fixed_place(table: &Table, column: &Column) -> Option<usize> {
    let before =
        table.columns.iter().filter(|other| other.number < column.number && !other.is_computed);
    Some(before.count()).filter(|count| usize::try_from(column.number) == Ok(count + 1))
}
