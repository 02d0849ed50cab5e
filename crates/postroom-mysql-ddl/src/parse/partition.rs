//! Partitions. They never change a row's layout, but some of their clauses move rows unlogged.

use super::{Alteration, Partner};
use crate::cursor::Cursor;
use crate::lexer::Kind;
use crate::{Change, Result};

/// The words that `PARTITION BY` may have outside parentheses.
const SCHEME_WORDS: &str = "ALGORITHM AUTO BY COLUMNS HASH KEY LIMIT LINEAR LIST PARTITIONS RANGE \
    SUBPARTITION SUBPARTITIONS SYSTEM_TIME = INTERVAL STARTS TIMESTAMP SECOND MINUTE HOUR DAY WEEK \
    MONTH QUARTER YEAR";

/// What follows `PARTITION BY`.
pub(super) fn skip_scheme(cursor: &mut Cursor) -> Result<()> {
    loop {
        if cursor.is_at("(") {
            cursor.parentheses()?;
        } else if !cursor.eat_any(SCHEME_WORDS)
            && cursor.take_if(|token| matches!(token.kind, Kind::Number | Kind::Text)).is_none()
        {
            return Ok(());
        }
    }
}

/// Returns false, having taken nothing, if no clause on partitions or tablespaces comes next.
pub(super) fn clause(cursor: &mut Cursor, alteration: &mut Alteration) -> Result<bool> {
    let removed = |by| Change::RowsRemoved { by };
    let added = |by| Change::RowsAdded { by };
    let changes = &mut alteration.row_changes;
    if cursor.eat("PARTITION BY") {
        skip_scheme(cursor)?;
        alteration.is_partitioned = Some(true);
    } else if cursor.eat("REMOVE PARTITIONING") {
        alteration.is_partitioned = Some(false);
    } else if let Some(by) = cursor.eat_first(&["DROP PARTITION", "TRUNCATE PARTITION"]) {
        cursor.eat("IF EXISTS");
        cursor.list(Cursor::identifier)?;
        changes.push(removed(by));
    } else if cursor.eat_first(&["DISCARD TABLESPACE", "DISCARD PARTITION"]).is_some() {
        skip_arguments(cursor);
        changes.push(removed("DISCARD TABLESPACE"));
    } else if cursor.eat_first(&["IMPORT TABLESPACE", "IMPORT PARTITION"]).is_some() {
        skip_arguments(cursor);
        changes.push(added("IMPORT TABLESPACE"));
    } else if cursor.eat("EXCHANGE PARTITION") {
        cursor.identifier()?;
        cursor.expect("WITH TABLE")?;
        alteration.partner = Some(Partner::Exchanged(cursor.table_name()?));
        changes.extend([removed("EXCHANGE PARTITION"), added("EXCHANGE PARTITION")]);
    } else if cursor.eat("CONVERT PARTITION") {
        cursor.identifier()?;
        cursor.expect("TO TABLE")?;
        alteration.partner = Some(Partner::SplitOff(cursor.table_name()?));
        changes.push(removed("CONVERT PARTITION"));
    } else if cursor.eat("CONVERT TABLE") {
        alteration.partner = Some(Partner::Absorbed(cursor.table_name()?));
        cursor.expect("TO PARTITION")?;
        skip_arguments(cursor);
        changes.push(added("CONVERT TABLE"));
    } else if cursor.eat("REORGANIZE PARTITION") {
        // The rows of a value that no new list has are deleted without a word.
        if skip_arguments(cursor).contains("VALUES IN") {
            changes.push(removed("REORGANIZE PARTITION"));
        }
    } else if cursor.is_at_any("ADD ANALYZE CHECK COALESCE OPTIMIZE REBUILD REPAIR")
        && cursor.rest.get(1).is_some_and(|second| second.is("PARTITION"))
    {
        skip_arguments(cursor);
    } else {
        return Ok(cursor.eat("UPGRADE PARTITIONING"));
    }
    Ok(true)
}

/// No other clause may follow one of these.
fn skip_arguments<'a>(cursor: &mut Cursor<'a>) -> Cursor<'a> {
    cursor.take_until(|_| false)
}
