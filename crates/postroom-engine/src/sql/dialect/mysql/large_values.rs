//! Sending values whose literals wouldn't fit `max_allowed_packet`, though the values do.
//!
//! Such a value stands in its script as base64 between two NULs, which no other SQL holds. Before
//! the script is sent, the value is put together in a variable of the session, a piece at a time.

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::{StreamExt, TryFutureExt};
use sqlx::{AssertSqlSafe, Executor, MySql, MySqlConnection, Row as _};

use crate::sql::driver::Results;

const LARGE_BYTES: usize = 256 << 10;
/// For the statement around a value.
const SPARE_BYTES: usize = 16 << 10;

/// `None` for a value that is small enough for a literal.
pub(super) fn stand_in(bytes: &[u8]) -> Option<String> {
    (bytes.len() > LARGE_BYTES).then(|| format!("\0{}\0", BASE64_STANDARD.encode(bytes)))
}

pub(super) fn fetch(connection: &mut MySqlConnection, sql: String) -> Results<'_, MySql> {
    if !sql.contains('\0') {
        return sqlx::raw_sql(AssertSqlSafe(sql)).fetch_many(connection);
    }
    let results = async move {
        let sql = send_ahead(connection, &sql).await?;
        Ok::<_, sqlx::Error>(sqlx::raw_sql(AssertSqlSafe(sql)).fetch_many(connection))
    };
    results.try_flatten_stream().boxed()
}

/// Returns the script with variables in the place of its large values.
async fn send_ahead(connection: &mut MySqlConnection, sql: &str) -> sqlx::Result<String> {
    let (mut script, mut clearing) = (String::new(), String::new());
    for (index, part) in sql.split('\0').enumerate() {
        if index % 2 == 0 {
            script += part;
            continue;
        }
        if !part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte)) {
            return Err(sqlx::Error::Encode("the SQL holds a NUL".into()));
        }
        // Beyond the limit, CONCAT would give NULL and no error.
        let limit = require_room(connection, part.len() / 4 * 3).await?.unwrap_or(LARGE_BYTES);
        let (variable, piece_chars) = (format!("@postroom_value_{index}"), limit / 8 * 4);
        for start in (0..part.len()).step_by(piece_chars) {
            let piece = &part[start..part.len().min(start + piece_chars)];
            let before = if start == 0 { "_binary ''" } else { &variable };
            let append = format!("SET {variable} = CONCAT({before}, FROM_BASE64('{piece}'))");
            connection.execute(sqlx::raw_sql(AssertSqlSafe(append))).await?;
        }
        script += &variable;
        clearing += &format!("; SET {variable} = NULL");
    }
    Ok(script.trim_end().trim_end_matches(';').to_owned() + &clearing)
}

/// Fails, where the server would end the connection, if it can't take so many bytes at once. Gives
/// its limit, if that had to be asked for.
pub(super) async fn require_room(
    connection: &mut MySqlConnection,
    bytes: usize,
) -> sqlx::Result<Option<usize>> {
    if bytes < LARGE_BYTES {
        return Ok(None);
    }
    let rows = connection.fetch_all(sqlx::raw_sql("SELECT @@max_allowed_packet")).await?;
    let limit: u64 = rows.first().ok_or(sqlx::Error::RowNotFound)?.try_get_unchecked(0)?;
    if (bytes + SPARE_BYTES) as u64 <= limit {
        return Ok(Some(limit as usize));
    }
    let problem =
        format!("{bytes} bytes are too large for the server's max_allowed_packet of {limit}");
    Err(sqlx::Error::Encode(problem.into()))
}
