use anyhow::{Context, Result};

use super::{Db, text};

#[tokio::test]
async fn every_character_of_every_charset_is_converted_as_the_server_does() -> Result<()> {
    let mut db = Db::start("").await?;
    let beyond = ['\u{10000}', '😀', '\u{20000}', '\u{10ffff}'];
    let unicode = hex::encode(('\0'..='\u{ffff}').chain(beyond).collect::<String>());
    db.run(&format!(
        "SET @unicode = _utf8mb4 x'{unicode}', @bytes = x'{}'",
        hex::encode(Vec::from_iter(0..=255))
    ))?;
    // Some of these are characters with no Unicode form, or with another code that is preferred.
    let odd = [
        "8740", "eef9", "fa40", "a9a1", "adf0", "c8fe", "fefe", "8fa1a1", "8ea1", "d800",
        "8431a530", "fe39fe39",
    ];
    for row in
        db.session.rows("SELECT CHARACTER_SET_NAME FROM information_schema.CHARACTER_SETS")?
    {
        let charset = text(&row[0]);
        db.run(&format!(
            "CREATE TABLE t_{charset} (id int AUTO_INCREMENT KEY, c mediumtext CHARSET {charset})"
        ))?;
        let values = odd.map(|code| format!(", (x'{code}')")).concat();
        let insert =
            format!("INSERT IGNORE INTO t_{charset} (c) VALUES (@unicode), (@bytes){values}");
        db.compare(&format!("t_{charset}"), &insert).context(charset)?;
    }
    Ok(())
}
