//! Edge and random values of every type, decoded and compared with what `SELECT` gives.

use anyhow::{Context, Result};
use fastrand::Rng;

use super::Db;

const RANDOM_ROWS: usize = 60;

type Draw = Box<dyn Fn(&mut Rng) -> String>;

struct Column {
    data_type: String,
    edges: Vec<String>,
    draw: Draw,
}

#[derive(Default)]
struct Columns(Vec<Column>);

impl Columns {
    /// `edges` are separated by `|`. With an empty `sql_mode`, the server clips what doesn't fit.
    fn add<T: ToString>(
        &mut self,
        types: impl IntoIterator<Item = T>,
        edges: &str,
        draw: impl Fn(&mut Rng) -> String + Clone + 'static,
    ) {
        for data_type in types {
            let edges = edges.split('|').chain(["NULL"]).map(str::to_owned).collect();
            self.0.push(Column {
                data_type: data_type.to_string(),
                edges,
                draw: Box::new(draw.clone()),
            });
        }
    }
}

fn digits(random: &mut Rng, most: usize) -> String {
    // Many zeros, since groups that start with them or hold nothing else are the hard ones.
    (0..random.usize(..=most)).map(|_| if random.bool() { '0' } else { random.digit(10) }).collect()
}

fn sign(random: &mut Rng) -> &'static str {
    if random.bool() { "-" } else { "" }
}

pub(super) fn double(random: &mut Rng) -> String {
    match random.u8(..3) {
        0 => format!("{:e}", f64::from_bits(random.u64(..0x7ff << 52))),
        _ => format!(
            "{}{}.{}e{}",
            sign(random),
            random.u8(1..10),
            digits(random, 17),
            random.i8(-20..20)
        ),
    }
}

fn bytes(random: &mut Rng, count: usize) -> String {
    hex::encode(
        (0..count).map(|_| if random.bool() { 0 } else { random.u8(..) }).collect::<Vec<_>>(),
    )
}

fn numbers() -> Columns {
    let mut columns = Columns::default();
    for (name, bits) in
        [("tinyint", 8), ("smallint", 16), ("mediumint", 24), ("int", 32), ("bigint", 64)]
    {
        let types =
            ["", " unsigned", " zerofill", "(4) zerofill"].map(|rest| format!("{name}{rest}"));
        columns.add(types, "0|1|-1|1e30|-1e30", move |it| {
            (it.i64(..) >> (64 - bits) >> it.u8(..8)).to_string()
        });
        // Among the numbers, since it has a bit of signedness too.
        columns.add(["year"], "0|1901|2155|'00'|69", |it| it.u16(1901..2156).to_string());
    }
    for (whole, scale) in [
        (1, 0),
        (0, 1),
        (0, 30),
        (9, 9),
        (8, 2),
        (10, 10),
        (18, 0),
        (65, 0),
        (35, 30),
        (3, 4),
        (5, 6),
        (7, 17),
    ] {
        let types =
            ["", " zerofill"].map(|rest| format!("decimal({},{scale}){rest}", whole + scale));
        let draw = move |it: &mut Rng| {
            format!("'{}0{}.{}0'", sign(it), digits(it, whole), digits(it, scale))
        };
        columns.add(types, "0|1|-1|-0.1|1e70|-1e70|-1e-40", draw);
    }
    let edges = "0|-0e0|1|-1.5|0.1|1e14|1e15|1e16|123456789012345678e0|1234567890123456.7e0|1e-15|1e-16|\
                 1.2345678901234567e-15|-1.2345678901234567e-10|2e23|5e-324|1.7976931348623157e308|16777217";
    let types = [
        "float",
        "float unsigned",
        "float zerofill",
        "float(7,2)",
        "float(30,10)",
        "float(9,3) zerofill",
    ];
    columns.add(types, edges, double);
    let types =
        ["double", "double zerofill", "double(10,0)", "double(16,4) zerofill", "double(255,30)"];
    columns.add(types, edges, double);
    for bits in [1, 7, 8, 9, 33, 64] {
        columns.add([format!("bit({bits})")], "0|1|~0", move |it| {
            (it.u64(..) >> (64 - bits)).to_string()
        });
    }
    columns
}

fn times(most_digits: u8) -> Columns {
    let mut columns = Columns::default();
    let clock = |it: &mut Rng, hours| {
        format!("{}:{}:{}.{}0", it.u16(..hours), it.u8(..60), it.u8(..60), digits(it, 6))
    };
    let day = |it: &mut Rng, years: std::ops::Range<u16>| {
        format!("{:04}-{}-{}", it.u16(years), it.u8(1..13), it.u8(1..29))
    };
    let edges = "'0000-00-00'|'2024-00-00'|'2024-02-00 01:02:03'|'0001-01-01'|'9999-12-31 23:59:59.499999'|\
                 '1970-01-01 00:00:01'|'1970-01-01 00:00:00.5'|'2038-01-19 03:14:07.499999'|'2000-02-29 23:59:59.999999'";
    columns.add(["date"], edges, move |it| format!("'{}'", day(it, 0..10000)));
    for digits in 0..=most_digits {
        columns.add([format!("datetime({digits})")], edges, move |it| {
            format!("'{} {}'", day(it, 0..10000), clock(it, 24))
        });
        columns.add([format!("timestamp({digits}) NULL")], edges, move |it| {
            format!("'{} {}'", day(it, 1970..2038), clock(it, 24))
        });
        let edges = "0|'838:59:59'|'-838:59:59'|'-00:00:00.000001'|'-00:00:00.01'|'-00:00:00.9'|'-00:00:01'|'-00:59:59.999999'";
        columns.add([format!("time({digits})")], edges, move |it| {
            format!("'{}{}'", sign(it), clock(it, 839))
        });
    }
    columns
}

fn strings(is_mariadb: bool, version: (u32, u32, u32)) -> Columns {
    let mut columns = Columns::default();
    let edges = "''|' '|'a  '|'  a'|'a\\0'|REPEAT('😀', 300)|REPEAT('é', 70000)";
    let characters = |it: &mut Rng| {
        let character = |it: &mut Rng| {
            it.choice(['a', 'Z', ' ', '\0', '\n', 'é', '€', '語', '😀']).unwrap_or('a')
        };
        format!(
            "_utf8mb4 x'{}'",
            hex::encode((0..it.usize(..80)).map(|_| character(it)).collect::<String>())
        )
    };
    let binary = |it: &mut Rng| {
        let count = it.usize(..20);
        format!("x'{}'", bytes(it, count))
    };
    let types = [
        "char(0)",
        "char(1)",
        "char(63)",
        "char(64)",
        "char(255)",
        "varchar(63)",
        "varchar(64)",
        "varchar(300)",
    ];
    columns.add(types, edges, characters);
    // Among the strings, since MariaDB lists a collation for it and MySQL doesn't.
    let shapes = "POINT(1, -2.5)|ST_GeomFromText('POLYGON((0 0,1 0,1 1,0 0))', 4326)";
    columns.add(["geometry"], shapes, |it| format!("POINT({}, 2)", it.i32(..)));
    if version >= if is_mariadb { (11, 7, 0) } else { (9, 0, 0) } {
        columns.add(["vector(2)"], "x'0000803f00000000'", |it| {
            format!("x'{}3f0000803f'", bytes(it, 3))
        });
    }
    columns.add(["point"], "POINT(0, 0)", |it| format!("POINT(1, {})", it.i32(..)));
    columns.add(
        ["geometrycollection"],
        "ST_GeomFromText('GEOMETRYCOLLECTION(POINT(1 1))')",
        |_| "NULL".into(),
    );
    columns.add(
        ["tinytext", "text", "mediumtext", "longtext", "text COLLATE utf8mb4_bin"],
        edges,
        characters,
    );
    for charset in ["latin1", "ascii", "utf8mb3", "ucs2", "utf16", "utf16le", "utf32"] {
        columns.add(
            ["char(70)", "varchar(70)", "text"].map(|it| format!("{it} CHARSET {charset}")),
            edges,
            characters,
        );
    }
    let types = [
        "binary(1)",
        "binary(16)",
        "binary(255)",
        "varbinary(255)",
        "varbinary(256)",
        "tinyblob",
        "blob",
        "mediumblob",
        "longblob",
    ];
    columns.add(types, edges, binary);
    let labels = |count| (0..count).map(|it| format!("'l{it}'")).collect::<Vec<_>>().join(",");
    for count in [1, 255, 256] {
        columns.add([format!("enum({})", labels(count))], "'none'|1|255|256", move |it| {
            it.usize(1..=count).to_string()
        });
    }
    for count in [1, 8, 9, 24, 32, 33, 64] {
        columns.add([format!("set({})", labels(count))], "''|1|~0", move |it| {
            (it.u64(..) >> (64 - count)).to_string()
        });
    }
    for charset in ["utf8mb4", "latin1", "ucs2", "cp1251"] {
        let types = ["enum", "set"].map(|it| format!("{it}('', '€', 'a b') CHARSET {charset}"));
        columns.add(types, "1|2|3|7", |it| it.u8(..4).to_string());
    }
    if is_mariadb {
        columns.add(["json"], "'{\"z\":  1.50}'", |it| format!("'[{}]'", it.u8(..)));
        let uuids =
            "'00000000-0000-0000-0000-000000000000'|'123e4567-e89b-12d3-a456-426614174000'|UUID()";
        columns.add(["uuid"], uuids, |it| format!("'{}'", bytes(it, 16)));
        columns.add(["inet4"], "'0.0.0.0'|'10.0.0.0'|'255.255.255.255'", |it| {
            format!("x'{}'", bytes(it, 4))
        });
        let addresses = "'::'|'::1'|'1::'|'::1.2.3.4'|'::ffff:1.2.3.4'|'::ffff:0.0.0.0'|'::fffe:1.2.3.4'|'1:0:2:3:4:5:6:7'|'1:0:0:2:3:0:0:4'";
        columns.add(["inet6"], addresses, |it| format!("x'{}'", bytes(it, 16)));
        let types = [
            "varchar(63) COMPRESSED",
            "varchar(300) COMPRESSED",
            "longtext COMPRESSED",
            "text COMPRESSED CHARSET latin1",
        ];
        columns.add(types, edges, characters);
        columns.add(
            ["varbinary(254) COMPRESSED", "varbinary(255) COMPRESSED", "blob COMPRESSED"],
            edges,
            binary,
        );
    }
    columns
}

fn exercise(db: &mut Db, table: &str, Columns(columns): &Columns, random: &mut Rng) -> Result<()> {
    let list = columns.iter().enumerate().map(|(index, it)| format!(", c{index} {}", it.data_type));
    db.run(&format!("DROP TABLE IF EXISTS {table}"))?;
    db.run(&format!("CREATE TABLE {table} (id int PRIMARY KEY{})", list.collect::<String>()))?;
    let row = |id| {
        let value = |it: &Column| {
            format!(", {}", it.edges.get(id).cloned().unwrap_or_else(|| (it.draw)(random)))
        };
        format!("({id}{})", columns.iter().map(value).collect::<String>())
    };
    let rows = (0..RANDOM_ROWS).map(row).collect::<Vec<_>>().join(", ");
    db.compare(table, &format!("INSERT IGNORE INTO {table} VALUES {rows}"))?;
    db.compare(
        table,
        &format!("UPDATE {table} SET id = id + 100 WHERE id < 6; DELETE FROM {table} WHERE id < 9"),
    )
}

#[tokio::test]
async fn every_type_is_decoded_as_select_gives_it() -> Result<()> {
    let mut db = Db::start("default_time_zone = '+05:30'\ninnodb_strict_mode = OFF").await?;
    let mut random =
        Rng::with_seed(std::env::var("TESTKIT_SEED").map_or(Ok(1), |seed| seed.parse())?);
    let (is_mariadb, version) = (db.is_mariadb(), db.session.server().version());
    let levels = ["FULL", "MINIMAL", "NO_LOG"];
    for metadata in &levels[..if is_mariadb { 3 } else { 2 }] {
        db.run(&format!("SET GLOBAL binlog_row_metadata = {metadata}"))?;
        for (table, columns) in
            [("numbers", numbers()), ("times", times(6)), ("strings", strings(is_mariadb, version))]
        {
            exercise(&mut db, table, &columns, &mut random)
                .with_context(|| format!("{table}, {metadata}"))?;
            if *metadata == "FULL" {
                let known = db.definition(table)?;
                let map = db.rows(&format!("DELETE FROM {table} LIMIT 1"))?.remove(0).table;
                map.check(&map.definition(None)?.context("no definition")?)?;
                let rebuilt = map.definition(Some(&known))?.context("no definition")?;
                assert!(
                    rebuilt
                        .columns
                        .iter()
                        .map(|it| &it.data_type)
                        .eq(known.columns.iter().map(|it| &it.data_type))
                );
            }
        }
        if is_mariadb {
            db.run("SET column_compression_zlib_wrap = NOT @@column_compression_zlib_wrap")?;
        }
    }
    if is_mariadb {
        db.run("SET GLOBAL mysql56_temporal_format = OFF")?;
        let mut old = times(0);
        old.add(["year(2)"], "0|1970|2000|2069", |it| it.u8(..100).to_string());
        exercise(&mut db, "old", &old, &mut random)?;
        let refused = db.changes("CREATE TABLE fine (t time(3)); INSERT INTO fine VALUES (1)");
        assert!(refused.is_err_and(|error| error.to_string().contains("ALTER TABLE d.fine FORCE")));
    }
    Ok(())
}
