//! Follows statements beside a real server, and without one.

mod events;
mod follower;
mod log;
mod mutations;
mod mysql_chosen;
mod mysql_random;
mod random_sql;

/// The seeds of a property test: one, or those in a range such as `DDL_SEEDS=1..50`.
fn seeds() -> std::ops::Range<u64> {
    let Ok(range) = std::env::var("DDL_SEEDS") else { return 0..1 };
    let (from, to) = range.split_once("..").expect("DDL_SEEDS is a range");
    from.parse().unwrap()..to.parse().unwrap()
}

/// The statements of a script. Each starts a line, and goes on in indented ones.
fn statements(script: &str) -> Vec<String> {
    let mut statements: Vec<String> = Vec::new();
    for line in script.lines().filter(|line| !line.is_empty() && !line.starts_with("-- ")) {
        match statements.last_mut() {
            Some(last) if line.starts_with([' ', ')']) => *last += &format!("\n{line}"),
            _ => statements.push(line.to_owned()),
        }
    }
    statements
}

/// Those that run on both servers, unless they start with `mysql:` or `mariadb:`.
const CHOSEN: &str = include_str!("chosen.sql");
/// The DDL of the cases that were recorded from Debezium.
const RECORDED: &str = include_str!("recorded.sql");
