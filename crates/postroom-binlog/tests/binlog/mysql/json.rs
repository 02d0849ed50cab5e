//! MySQL's binary JSON and its partial updates. On MariaDB the same statements edit text.

use anyhow::Result;
use fastrand::Rng;

use super::Db;
use super::types::double;

const KEYS: [&str; 8] = ["a", "b", "aa", "", "a b", "é", "q\"\\\n", "1.[x]"];

fn literal(text: &str) -> String {
    format!("CONVERT(x'{}' USING utf8mb4)", hex::encode(text))
}

fn document(random: &mut Rng, depth: u8) -> String {
    let quoted = |text: &str| serde_json::Value::from(text).to_string();
    match random.u8(if depth == 3 { 6 } else { 0 }..if depth == 0 { 6 } else { 10 }) {
        0 => random
            .choice(["null", "true", "false", "-0.0", "1.0", "1e15"])
            .unwrap_or_default()
            .into(),
        1 => (random.i64(..) >> random.u8(..64)).to_string(),
        2 => (random.u64(..) >> random.u8(..64)).to_string(),
        3 => double(random).replace(".e", "e"),
        4 => quoted(
            &(0..random.usize(..200)).map(|_| random.char('\0'..'\u{a0}')).collect::<String>(),
        ),
        // The longest makes its containers large ones.
        5 => quoted(&"😀".repeat(if random.u8(..20) == 0 { 17_000 } else { 40 })),
        6 | 7 => format!(
            "[{}]",
            Vec::from_iter((0..random.u8(..5)).map(|_| document(random, depth - 1))).join(",")
        ),
        _ => {
            let member = |_| {
                format!(
                    "{}:{}",
                    quoted(KEYS[random.usize(..KEYS.len())]),
                    document(random, depth - 1)
                )
            };
            format!("{{{}}}", Vec::from_iter((0..5).map(member)).join(","))
        }
    }
}

fn path(random: &mut Rng) -> String {
    let count = random.u8(1..3);
    let leg = |_| match random.u8(..6) {
        0 => format!("[{}]", random.u8(..5)),
        1 => random.choice(["[last]", "[last-1]"]).unwrap_or_default().into(),
        _ => format!(".{}", serde_json::Value::from(KEYS[random.usize(..KEYS.len())])),
    };
    literal(&format!("${}", (0..count).map(leg).collect::<String>()))
}

#[tokio::test]
async fn documents_and_their_partial_updates_are_printed_as_the_server_does() -> Result<()> {
    let mut db = Db::start("loose_binlog_row_value_options = PARTIAL_JSON").await?;
    let mut random =
        Rng::with_seed(std::env::var("TESTKIT_SEED").map_or(Ok(1), |seed| seed.parse())?);
    db.run("CREATE TABLE t (id int AUTO_INCREMENT KEY, n int, first json, j json)")?;
    let mut values = Vec::from_iter((0..40).map(|_| literal(&document(&mut random, 3))));
    values.extend(["'7'", "'\"\"'", "NULL"].map(str::to_owned));
    values.push(format!("'{}{}'", "[".repeat(30), "]".repeat(30)));
    if !db.is_mariadb() {
        values.push(format!("'{}{}'", "[".repeat(100), "]".repeat(100)));
        values.push(
            "JSON_ARRAY(1.50, -0.000001, 0.0, 123456789012345678901234567890.123, CAST(5 AS DECIMAL(30,10)),
             DATE '2024-02-29', TIME '-838:59:59', TIME '-00:00:00.000001', TIMESTAMP '2024-02-29 01:02:03.4',
             x'', x'00ff', b'101', CAST(REPEAT('x', 57) AS BINARY), CAST(REPEAT('x', 200) AS BINARY),
             CAST(2024 AS YEAR), CAST(1.1 AS FLOAT), CAST(70000 AS UNSIGNED), POINT(1, 2))".into(),
        );
        db.run("CREATE TABLE bare (id int, j json NOT NULL)")?;
        db.compare("bare", "INSERT INTO bare (id) VALUES (1)")?;
    }
    let rows = Vec::from_iter(
        values.iter().map(|value| format!("(IF(RAND(1) < .5, NULL, '[1]'), {value})")),
    );
    db.compare("t", &format!("INSERT INTO t (first, j) VALUES {}", rows.join(", ")))?;

    for round in 0..25 {
        let (a, b, value) =
            (path(&mut random), path(&mut random), random.i32(..) >> random.u8(..32));
        let edit = match round % 5 {
            0 => format!("JSON_SET(j, {a}, {value}, {b}, 'text')"),
            1 => format!("JSON_REPLACE(j, {a}, JSON_OBJECT('b', {value}), {b}, NULL)"),
            2 => format!("JSON_REMOVE(j, {a})"),
            3 => format!("JSON_SET(JSON_REMOVE(j, {a}), {b}, JSON_ARRAY({value}))"),
            _ => format!("JSON_SET(j, '$[9]', 1.5, '$.b', 2e0, {a}, TRUE)"),
        };
        let first = if round % 2 == 0 { "first" } else { "JSON_SET(first, '$[0]', n)" };
        db.compare("t", &format!("UPDATE IGNORE t SET n = {round}, first = {first}, j = {edit}"))?;
    }

    db.run("TRUNCATE t; INSERT INTO t (j) VALUES (JSON_ARRAY(1, REPEAT('x', 1000)))")?;
    let logged = db.rows("UPDATE t SET j = JSON_SET(j, '$[0]', 2)")?;
    assert_eq!(logged[0].size_bytes() < 2000, !db.is_mariadb(), "MySQL logs only a diff");
    Ok(())
}
