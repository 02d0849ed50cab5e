//! Which tables a write in statement format may change. In doubt, a name counts.

use std::collections::BTreeSet;

use crate::cursor::Cursor;
use crate::lexer::Token;
use crate::{Result, TableName};

const MODIFIERS: &str = "LOW_PRIORITY HIGH_PRIORITY DELAYED QUICK IGNORE";

/// Reserved words and built-in functions. Before a parenthesis, they are no stored function.
const BUILT_IN: &str = "ALL AND AS BETWEEN BINARY BY CASE CHAR DECIMAL DEFAULT DISTINCT ELSE \
    EXISTS FROM HAVING IF IN INDEX INTERVAL JOIN KEY LIKE NOT ON OR OVER PARTITION ROW SELECT SET \
    THEN UNION UPDATE USING VALUE VALUES WHEN WHERE XOR \
    BIGINT DATETIME DOUBLE ENUM FLOAT INT SMALLINT TINYINT UNIQUE VARBINARY VARCHAR \
    ABS AVG CAST CEIL COALESCE CONCAT CONCAT_WS CONVERT COUNT CURDATE CURRENT_DATE CURRENT_TIME \
    CURRENT_TIMESTAMP DATE DATE_ADD DATE_FORMAT DATE_SUB FLOOR FROM_UNIXTIME GREATEST GROUP_CONCAT \
    HEX IFNULL JSON_ARRAY JSON_EXTRACT JSON_OBJECT JSON_SET JSON_UNQUOTE LAST_INSERT_ID LEAST LEFT \
    LENGTH LOWER MAX MD5 MIN MOD NAME_CONST NOW NULLIF RAND REPEAT REPLACE RIGHT ROUND SHA1 SHA2 \
    SUBSTR SUBSTRING SUM TIME TIMESTAMP TRIM UNHEX UNIX_TIMESTAMP UPPER UTC_TIMESTAMP UUID";

pub(super) fn is_at_start(cursor: &Cursor) -> bool {
    cursor.is_at_any("INSERT REPLACE UPDATE DELETE WITH SELECT DO CALL (")
        || cursor.is_at("LOAD DATA")
        || cursor.is_at("LOAD XML")
}

pub(super) fn targets(mut cursor: Cursor) -> Result<Vec<TableName>> {
    if cursor.eat("WITH") {
        cursor.take_until(|cursor| cursor.is_at_any("SELECT UPDATE DELETE INSERT REPLACE"));
    }
    let verb = cursor.eat_first(&["INSERT", "REPLACE", "LOAD", "UPDATE", "DELETE"]);
    while cursor.eat_any(MODIFIERS) {}
    match verb {
        Some("INSERT" | "REPLACE") => {
            cursor.eat("INTO");
            Ok(vec![cursor.table_name()?])
        }
        Some("LOAD") => {
            cursor.take_until(|cursor| cursor.is_at("INTO"));
            cursor.expect("INTO TABLE")?;
            Ok(vec![cursor.table_name()?])
        }
        Some("UPDATE") => table_references(cursor.take_until(|cursor| cursor.is_at("SET"))),
        Some(_) => table_references(cursor.take_until(|cursor| cursor.is_at("WHERE"))),
        None => Ok(Vec::new()),
    }
}

/// Every name that stands where a table may. Which of them are only read is not worked out.
fn table_references(references: Cursor) -> Result<Vec<TableName>> {
    let mut tables = Vec::new();
    let mut seen = BTreeSet::new();
    let mut may_be_table = true;
    for mut place in references.places() {
        let is_keyword = place.is_at_any("FROM SELECT WITH VALUES LATERAL");
        let is_name = place.is_at(".") || place.peek().is_some_and(Token::is_identifier);
        let is_table = may_be_table && is_name && !is_keyword;
        may_be_table = place.is_at_any(", ( FROM JOIN STRAIGHT_JOIN USING OJ");
        if !is_table {
            continue;
        }
        // In `t.*`, the name before the dot is the table's.
        if let [name, dot, star, ..] = place.rest
            && dot.is(".")
            && star.is("*")
        {
            place.rest = std::slice::from_ref(name);
        }
        let is_undecoded = place.rest.iter().take(3).any(is_undecoded);
        match place.table_name() {
            Ok(table) if seen.insert(table.clone()) => tables.push(table),
            Err(reason) if is_undecoded => return Err(reason),
            // Without a default database, a name alone is an alias or a column.
            _ => {}
        }
    }
    if tables.is_empty() { Err(references.unexpected()) } else { Ok(tables) }
}

fn is_undecoded(token: &Token) -> bool {
    token.is_identifier() && token.text.contains(char::REPLACEMENT_CHARACTER)
}

/// Whether the statement may run a stored routine, which can write to any table.
pub(super) fn may_call_routines(statement: Cursor) -> bool {
    // The name of the table that is written to may stand before its list of columns.
    let mut rest = statement;
    if rest.eat_any("INSERT REPLACE") {
        while rest.eat_any(MODIFIERS) || rest.eat("INTO") {}
        rest.table_name().ok();
    } else if rest.is_at_any("CREATE LOAD") {
        rest.take_until(|cursor| cursor.is_at("TABLE"));
        rest.eat("TABLE");
        rest.eat("IF NOT EXISTS");
        rest.table_name().ok();
    }
    let is_call = |pair: &[Token]| matches!(pair, [name, next] if next.is("(") && name.is_identifier() && !name.is_any(BUILT_IN));
    // A server logs a bare query only because a function in it wrote something.
    statement.is_at_any("CALL DO SELECT (") || rest.rest.windows(2).any(is_call)
}
