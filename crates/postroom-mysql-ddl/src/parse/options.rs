//! The options of tables and databases.

use super::{Alteration, CharsetOption};
use crate::cursor::Cursor;
use crate::lexer::Kind;
use crate::{NotUnderstood, Result, charset};

/// The options that take one value and change nothing of a definition.
const IDLE_OPTIONS: &str = "AUTOEXTEND_SIZE AUTO_INCREMENT AVG_ROW_LENGTH CHECKSUM COMPRESSION \
    CONNECTION DELAY_KEY_WRITE ENCRYPTION ENGINE_ATTRIBUTE INSERT_METHOD KEY_BLOCK_SIZE MAX_ROWS \
    MIN_ROWS PACK_KEYS PAGE_CHECKSUM PASSWORD ROW_FORMAT SECONDARY_ENGINE \
    SECONDARY_ENGINE_ATTRIBUTE STATS_AUTO_RECALC STATS_PERSISTENT STATS_SAMPLE_PAGES STORAGE \
    TABLESPACE TABLE_CHECKSUM TRANSACTIONAL";
/// Those that MariaDB leaves to InnoDB. Its catalog quotes their names.
const INNODB_OPTIONS: [&str; 4] =
    ["PAGE_COMPRESSED", "PAGE_COMPRESSION_LEVEL", "ENCRYPTED", "ENCRYPTION_KEY_ID"];

/// Returns false, having taken nothing, if no option comes next.
pub(super) fn table_option(cursor: &mut Cursor, alteration: &mut Alteration) -> Result<bool> {
    if charset_option(cursor, &mut alteration.charset)? {
        return Ok(true);
    }
    let is_for_innodb = cursor.peek().is_some_and(|token| {
        let name = token.unquoted(cursor.context);
        INNODB_OPTIONS.iter().any(|option| option.eq_ignore_ascii_case(&name))
    });
    if cursor.eat("ENGINE") || cursor.eat("STORAGE ENGINE") {
        cursor.eat("=");
        alteration.engine = Some(engine(&cursor.identifier_or_text()?));
    } else if cursor.eat("COMMENT") {
        cursor.eat("=");
        alteration.comment = Some(cursor.text()?);
    } else if cursor.eat("SEQUENCE") {
        cursor.eat("=");
        alteration.is_sequence = Some(cursor.number()? != 0);
    } else if cursor.eat("WITH SYSTEM VERSIONING") {
        alteration.is_system_versioned = Some(true);
    } else if cursor.eat("UNION") {
        cursor.eat("=");
        cursor.parentheses()?;
    } else if cursor.eat_any(IDLE_OPTIONS)
        || cursor.eat_first(&["DATA DIRECTORY", "INDEX DIRECTORY"]).is_some()
        || is_for_innodb && cursor.take().is_some()
    {
        skip_value(cursor)?;
    } else {
        // MySQL logs this in place of the query of CREATE TABLE … SELECT.
        return Ok(cursor.eat("START TRANSACTION"));
    }
    Ok(true)
}

fn engine(name: &str) -> String {
    match name.to_lowercase().as_str() {
        "innobase" => "innodb",
        "heap" => "memory",
        "merge" => "mrg_myisam",
        "maria" => "aria",
        "ndb" => "ndbcluster",
        name => name,
    }
    .to_owned()
}

pub(super) fn skip_value(cursor: &mut Cursor) -> Result<()> {
    cursor.eat("=");
    let value = cursor.take_if(|token| token.kind != Kind::Symbol);
    value.map(drop).ok_or_else(|| cursor.unexpected())
}

pub(super) fn eat_charset_keyword(cursor: &mut Cursor) -> bool {
    cursor.eat_first(&["CHARACTER SET", "CHAR SET", "CHARSET"]).is_some()
}

/// `CHARACTER SET` or `COLLATE`. Returns false, having taken nothing, if neither comes next.
pub(super) fn charset_option(
    cursor: &mut Cursor,
    option: &mut Option<CharsetOption>,
) -> Result<bool> {
    let mut ahead = *cursor;
    ahead.eat("DEFAULT");
    let is_collation = ahead.eat("COLLATE");
    if !is_collation && !eat_charset_keyword(&mut ahead) {
        return Ok(false);
    }
    *cursor = ahead;
    cursor.eat("=");
    let said = match cursor.identifier_or_text()? {
        name if is_collation && name.eq_ignore_ascii_case("DEFAULT") && option.is_none() => {
            // The servers disagree on whether this also resets the character set.
            match cursor.context.is_mariadb_since(100_900) {
                true => None,
                false => return Err(NotUnderstood::new("COLLATE DEFAULT has no character set")),
            }
        }
        name if is_collation => charset::of_collation(&name)?.map(CharsetOption::Named),
        name if name.eq_ignore_ascii_case("DEFAULT") => Some(CharsetOption::Inherited),
        name => Some(CharsetOption::Named(charset::named(&name)?)),
    };
    if said.is_some() && option.is_some() && said != *option {
        return Err(NotUnderstood::new("the statement names two character sets"));
    }
    *option = said.or(option.take());
    Ok(true)
}

/// Reads all options of a database.
pub(super) fn database_charset(cursor: &mut Cursor) -> Result<Option<CharsetOption>> {
    let mut charset = None;
    while !cursor.is_at_end() {
        if !charset_option(cursor, &mut charset)? {
            let idle = ["ENCRYPTION", "DEFAULT ENCRYPTION", "READ ONLY", "COMMENT"];
            cursor.eat_first(&idle).ok_or_else(|| cursor.unexpected())?;
            skip_value(cursor)?;
        }
    }
    Ok(charset)
}
