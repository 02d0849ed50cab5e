use postroom_model::mysql::Flavor;
use postroom_model::{Change, Event, SnapshotPlace, Table};

use super::{MARIADB, MYSQL, definition, read, row};
use crate::tests::fixture::{NULL, Sent, assert_says, shape, table_refusal};

const CONVERTERS: &str = "io.debezium.connector.binlog.converters";

/// The records of a snapshot and of the stream, for a table with this one column.
fn sent(options: &str, column: &str, value: &str) -> [Sent; 2] {
    let (class, flavor) = match options.contains(MARIADB) {
        true => ("", Flavor::MariaDb),
        false => (MYSQL, Flavor::MySql),
    };
    let table = Table::from_definition(1, &definition(flavor, "t", &format!("c {column}"))).into();
    let snapshot = read(&table, &[value], SnapshotPlace::default());
    let change = Event::Change { table, change: Change::Insert { after: row(&[value]) }, lsn: 0 };
    shape(&format!("{class}{options}"), &[snapshot, change])
}

/// Its type, the end of its name, its parameters' values and its default.
fn schema(sent: &Sent) -> String {
    let field = sent.at("schema/fields/1/fields/0");
    let schema: serde_json::Value = serde_json::from_str(field).unwrap();
    let mut words = vec![schema["type"].as_str().unwrap().to_owned()];
    words.extend(schema["name"].as_str().map(|name| name.rsplit('.').next().unwrap().to_owned()));
    if schema["parameters"].is_object() {
        let parameters = sent.at("schema/fields/1/fields/0/parameters");
        let parameters: crate::Properties = serde_json::from_str(parameters).unwrap();
        words.extend(parameters.into_values());
    }
    if !schema["default"].is_null() {
        words.push(format!("= {}", sent.at("schema/fields/1/fields/0/default")));
    }
    words.join(" ")
}

/// A line is `COLUMN | VALUE | SCHEMA | JSON`, and then the stream's JSON where that differs.
#[track_caller]
fn check(options: &str, lines: &str) {
    for line in lines.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let parts: Vec<_> = line.split('|').map(str::trim).collect();
        let [snapshot, stream] = sent(options, parts[0], parts[1]);
        let got = [&snapshot, &stream].map(|sent| (schema(sent), sent.at("payload/after/c")));
        let expected = [parts[3], parts[parts.len() - 1]].map(|json| (parts[2].to_owned(), json));
        assert_eq!(got, expected, "{line}");
    }
}

#[test]
fn numbers_bits_and_strings() {
    check(
        "",
        r#"
        tinyint | -128 | int16 | -128
        tinyint(1) | 5 | int16 | 5
        boolean | -1 | boolean | true
        tinyint unsigned | 255 | int16 | 255
        smallint unsigned | 65535 | int32 | 65535
        mediumint unsigned | 16777215 | int32 | 16777215
        int | -2147483648 | int32 | -2147483648
        int(5) zerofill | 00007 | int64 | 7
        bigint unsigned | 18446744073709551615 | int64 | -1
        decimal(10,2) | 12.50 | bytes Decimal 2 10 | "BOI="
        decimal | -1 | bytes Decimal 0 10 | "/w=="
        decimal(6,1) zerofill | 00003.5 | bytes Decimal 1 6 | "Iw=="
        float | 16777200 | float | 1.67772E7
        float(7,3) | 1.100 | double | 1.100000023841858
        float(30) | 1e300 | double | 1.0E300
        float4 | 1.5 | double | 1.5
        real | 1.23456789012 | float | 1.2345679
        double | 2e23 | double | 2.0E23
        bit(1) | 0x01 | boolean | true
        bit(12) | 0x0801 | bytes Bits 12 | "AQg="
        bit(64) | 0x0000000000000001 | bytes Bits 64 | "AQAAAAAAAAA="
        varchar(9) | café € | string | "café €"
        binary(4) | 0x01000000 | bytes | "AQAAAA=="
        blob | 0x | bytes | ""
        enum('a,b','it''s','') | a,b | string Enum a\,b,it's, | "a,b" | "a\\,b"
        set('red','blue') | red,blue | string EnumSet red,blue | "red,blue"
        point | 0xe6100000010100000066666666666630409a99999999194840 | struct Point | {"x":16.4,"y":48.2,"wkb":"AQEAAABmZmZmZmYwQJqZmZmZGUhA","srid":4326}
        geometry | 0x00000000010700000000000000 | struct Geometry | {"wkb":"AQcAAAAAAAAA","srid":null}
        point | NULL | struct Point | null
        vector(2) | 0x0000c03f000000c0 | array FloatVector | [1.5,-2.0]
        "#,
    );
    check(
        "bigint.unsigned.handling.mode=precise\ndecimal.handling.mode=string\nbinary.handling.mode=hex",
        r#"
        bigint unsigned | 18446744073709551615 | bytes Decimal 0 20 | "AP//////////"
        decimal(6,1) zerofill | 00000.5 | string | "0.5"
        decimal(20,10) default 0.00000001 | NULL | string = "0.0000000100" | "0.0000000100"
        varbinary(4) | 0x6162 | string | "6162"
        "#,
    );
    // Debezium stops at the addresses.
    check(
        MARIADB,
        r#"
        longtext | {"z": 1.50,  "a": 1} | string | "{\"z\": 1.50,  \"a\": 1}"
        json | {"z": 1.50} | string Json | "{\"z\": 1.50}"
        uuid | 123e4567-e89b-12d3-a456-426614174000 | string Uuid | "123e4567-e89b-12d3-a456-426614174000"
        varbinary(4) default x'6162' | NULL | bytes | null
        inet6 | 2001:db8::1 | string | "2001:db8::1"
        inet4 | 192.0.2.1 | string | "192.0.2.1"
        "#,
    );
}

#[test]
fn dates_and_times() {
    check(
        "",
        r#"
        year | 0000 | int32 Year | 2000 | 1900
        date | 1000-01-01 | int32 Date | -354285
        date | 0069-07-20 | int32 Date | 36360
        time(3) | -838:59:58.500 | int64 MicroTime | -3020398500000
        time | -00:00:01 | int64 MicroTime | -1000000
        datetime | 9999-12-31 23:59:59 | int64 Timestamp | 253402300799000
        datetime(3) | 1969-12-31 23:59:59.999 | int64 Timestamp | -1
        datetime(4) | 1969-12-31 23:59:59.9999 | int64 MicroTimestamp | -100
        timestamp(3) | 2024-02-29 10:20:30.120 | string ZonedTimestamp | "2024-02-29T10:20:30.12Z" | "2024-02-29T10:20:30.120Z"
        date | 2024-00-00 | int32 Date | null
        date | 2024-02-31 | int32 Date | null
        datetime not null | 2024-00-07 01:02:03 | int64 Timestamp | 0
        timestamp(3) not null | 0000-00-00 00:00:00.000 | string ZonedTimestamp | "1970-01-01T00:00:00Z"
        date not null default '2020-01-02' | 0000-00-00 | int32 Date = 18263 | 18263
        "#,
    );
    // Debezium sends null for a time that no day has.
    check(
        "time.precision.mode=connect\nenable.time.adjuster=false",
        "datetime | 0070-01-01 00:00:00 | int64 Timestamp | -59958144000000
         time(2) | 12:00:00.50 | int32 Time | 43200500
         time | 838:00:00 | int64 | 3016800000",
    );
    check(
        "time.precision.mode=isostring",
        r#"date | 1500-01-01 | string IsoDate | "1500-01-01Z"
           datetime(6) | 0001-01-01 00:00:00.000000 | string IsoTimestamp | "2001-01-01T00:00:00Z"
           time(2) | 12:00:00.50 | string IsoTime | "12:00:00.5Z"
           time | -30:00:00 | string IsoTime | "-30:00:00Z""#,
    );
    check("time.precision.mode=nanoseconds", "time | 30:00:00 | int64 NanoTime | 108000000000000");
}

#[test]
fn null_comes_out_as_the_default() {
    check(
        "",
        r#"
        int unsigned default 4000000000 | NULL | int64 = 4000000000 | 4000000000
        int default '-7' | NULL | int32 = -7 | -7
        tinyint(1) default true | NULL | int16 = 1 | 1
        bool default 0 | NULL | boolean = false | false
        varchar(9) default 'it''s' | NULL | string = "it''s" | "it''s"
        numeric(5,2) default 1.005 | NULL | bytes Decimal 2 5 = "ZQ==" | "ZQ=="
        float(7,3) default 1.1 | NULL | double = 1.1 | 1.1
        bit default 1 | NULL | boolean = true | true
        bit(12) default b'100000001' | NULL | bytes Bits 12 = "AQE=" | "AQE="
        enum('x,y') default 'x,y' | NULL | string Enum x\,y = "x,y" | "x,y"
        varbinary(4) default 'ab' | NULL | bytes = "YWI=" | "YWI="
        year default 20 | NULL | int32 Year = 2020 | 2020
        time(2) default '-10:00:01.5' | NULL | int64 MicroTime = -36001500000 | -36001500000
        datetime default current_timestamp | NULL | int64 Timestamp = 0 | 0
        timestamp(3) null default '2020-01-01 01:02:03.1' | NULL | string ZonedTimestamp = "2020-01-01T01:02:03.100Z" | "2020-01-01T01:02:03.100Z"
        timestamp null default current_timestamp | NULL | string ZonedTimestamp | null
        datetime not null default '0000-00-00 00:00:00' | 1970-01-01 00:00:01 | int64 Timestamp = 0 | 1000
        date default '0000-00-00' | NULL | int32 Date | null
        int default (1 + 2) | NULL | int32 | null
        varchar(9) default null | NULL | string | null
        "#,
    );
}

#[test]
fn streamed_json_is_respelt_only_where_its_types_are_marked() {
    let router = "transforms=o\ntransforms.o.type=io.debezium.transforms.outbox.EventRouter
        transforms.o.predicate=p\npredicates=p\npredicates.p.type=RecordIsTombstone";
    for (options, logged, expected) in [
        (
            "",
            r#"{"": {}, "a b": [true, -2], "q": "\" \u001f \\"}"#,
            r#"{"":{},"a b":[true,-2],"q":"\" \u001F \\"}"#,
        ),
        (
            "",
            "[~0.1, ~2.0, ~-0.0, ~10000000.0, ~1e25]",
            "[0.1,2.0,-0.0,10000000,10000000000000000905969664]",
        ),
        (
            "",
            "[~12345678.9, 12345678.9, 12.50]",
            "[12345678.90000000037252902984619140625,12345678.9,12.50]",
        ),
        ("", r#"[~"10:20:30.000000", "10:20:30.000000"]"#, r#"["10:20:30","10:20:30.000000"]"#),
        (
            "",
            r#"[~"2024-02-29 10:20:30.120000", ~"base64:type15:yv\n4="]"#,
            r#"["2024-02-29 10:20:30.12","yv4="]"#,
        ),
        // An outbox's payload keeps its numbers.
        (router, "[~12345678.9, ~0.0001, ~1e25, ~10000000.0]", "[12345678.9,0.0001,1e25,10000000]"),
    ] {
        let [snapshot, stream] = sent(options, "json", &logged.replace('~', "\t"));
        let text =
            |sent: &Sent| serde_json::from_str::<String>(sent.at("payload/after/c")).unwrap();
        assert_eq!(
            (text(&snapshot).replace('\t', "~"), text(&stream)),
            (logged.into(), expected.into())
        );
    }
}

#[test]
fn the_stock_converters_take_the_columns_that_they_select() {
    check(
        &format!("converters=flag\nflag.type={CONVERTERS}.TinyIntOneToBooleanConverter"),
        "tinyint(1) | 5 | boolean | true
         tinyint(1) default -1 | NULL | boolean = false | false
         tinyint(1) unsigned | 0 | boolean | false
         tinyint | 5 | int16 | 5",
    );
    let flag =
        "converters=f\nf.type=io.debezium.connector.mysql.converters.TinyIntOneToBooleanConverter";
    check(
        &format!("{flag}\nf.length.checker=false\nf.selector=app.t.c"),
        "tinyint | 5 | boolean | true",
    );
    check(&format!("{flag}\nf.selector=app.other.*"), "tinyint(1) | 5 | int16 | 5");
    let sink = format!("converters=j\nj.type={CONVERTERS}.JdbcSinkDataTypesConverter\nj.selector");
    check(&format!("{sink}.boolean=.*"), "bool default true | 5 | int16 = 1 | 1");
    check(&format!("{sink}.real=.*"), "real | 1.23456789012 | double | 1.23456789012");
    check(&format!("{sink}.string=.*"), r#"nchar(3) | x | string utf8 | "x""#);
    let unfit = table_refusal(&format!("{MYSQL}{sink}.boolean=.*"), &super::lamps());
    assert_says(&unfit, &["column name", "boolean", "varchar"]);
    check(
        &format!(
            "converters=z\nz.type={CONVERTERS}.ZeroDateFallbackConverter\nz.fallback.date=2000-01-01
             z.fallback.timestamp=2001-01-01T01:00:00+01:00"
        ),
        r#"date not null default '2020-01-02' | 0000-00-00 | int32 Date = 10957 | 10957
           date | NULL | int32 Date | 10957
           datetime(6) not null | 0000-00-00 00:00:00.000000 | int64 MicroTimestamp | null
           timestamp(3) | 0000-00-00 00:00:00.000 | string ZonedTimestamp | "2001-01-01T00:00:00Z""#,
    );
}

#[test]
fn masks_and_source_types_go_by_the_declaration() {
    check(
        "column.mask.with.3.chars=app.t.c",
        r#"set('a','b') | NULL | string EnumSet a,b true | "***"
           json | [] | string Json true | "[]""#,
    );
    check(
        "column.truncate.to.1.chars=app.t.c",
        r#"text | ab | string 1 | "a"
           enum('ab') | ab | string Enum ab | "ab""#,
    );
    check("column.mask.hash.v2.MD5.with.salt.a=app.t.c", r#"char(4) | bc | string true | "9001""#);
    check(
        "datatype.propagate.source.type=.*\\.(fixed.*|bool|enum)\ninclude.schema.comments=true",
        r#"fixed(6,1) zerofill | NULL | bytes Decimal 1 6 FIXED UNSIGNED ZEROFILL 6 1 c | null
           bool comment 'it''s' | NULL | boolean BOOL it''s c | null
           enum('ab') | NULL | string Enum ab ENUM 1 c | null
           int | NULL | int32 | null"#,
    );
    for (options, has_doc) in [
        ("include.schema.comments=true", true),
        ("", false),
        (MARIADB, true),
        (&format!("{MARIADB}include.schema.changes=false"), false),
    ] {
        let [sent, _] = sent(options, "int comment 'watts'", NULL);
        assert_eq!(sent.value().contains(r#""doc":"watts""#), has_doc, "{options}");
    }
}
