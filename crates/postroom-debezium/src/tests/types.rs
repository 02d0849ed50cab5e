//! A column's text, as PostgreSQL writes it, and the JSON that Debezium makes of it.

use super::fixture::{
    NULL, SCHEMALESS, UNCHANGED, assert_says, delete, insert, shape, table, table_refusal,
    try_shape, update,
};

/// Each row is a column's type, its text and its JSON.
#[track_caller]
fn assert_decodes(options: &str, rows: &[(&str, &str, &str)]) {
    for &(data_type, text, json) in rows {
        let table = table("t", &[&format!("c {data_type}")]);
        let [sent] = shape(options, &[insert(&table, &[text])]);
        assert_eq!(sent.at("payload/after/c"), json, "{data_type} {text}");
    }
}

#[test]
fn precise_decimals_are_unscaled_twos_complement() {
    let rows = [
        ("numeric(10,2)", "12.50", r#""BOI=""#),
        ("numeric(10,2)", "-0.01", r#""/w==""#),
        ("numeric(10,2)", "0.00", r#""AA==""#),
        ("numeric(10,2)", "99999999.99", r#""AlQL4/8=""#),
        ("numeric(10,2)", "NaN", "null"),
        ("numeric(20,0)", "-128", r#""gA==""#),
        ("numeric(20,0)", "12345678901234567890", r#""AKtUqYzrHwrS""#),
        ("numeric", "12.50", r#"{"scale":1,"value":"fQ=="}"#),
        ("numeric", "-0.000000123", r#"{"scale":9,"value":"hQ=="}"#),
        ("numeric", "0", r#"{"scale":0,"value":"AA=="}"#),
        ("numeric", "-Infinity", "null"),
        ("money", "$1,234,567.89", r#""B1vNFQ==""#),
        ("money", "-$0.01", r#""/w==""#),
    ];
    assert_decodes("", &rows);
}

#[test]
fn decimals_can_be_strings_or_doubles() {
    let strings = [
        ("numeric", "12.50", r#""12.50""#),
        ("numeric", "-0.000000123", r#""-0.000000123""#),
        ("numeric", "NaN", r#""NAN""#),
        ("numeric", "Infinity", r#""POSITIVE_INFINITY""#),
        ("numeric", "-Infinity", r#""NEGATIVE_INFINITY""#),
        ("money", "$1,234,567.89", r#""1234567.89""#),
    ];
    assert_decodes("decimal.handling.mode=string", &strings);
    let doubles = [
        ("numeric(10,2)", "99999999.99", "9.999999999E7"),
        ("numeric(20,0)", "-128", "-128.0"),
        ("numeric", "-0.000000123", "-1.23E-7"),
        ("numeric", "NaN", r#""NaN""#),
        ("money", "$12.50", "12.5"),
    ];
    assert_decodes("decimal.handling.mode=double", &doubles);
}

#[test]
fn a_times_unit_follows_its_precision() {
    let rows = [
        ("date", "2024-02-29", "19782"),
        ("date", "1969-12-31", "-1"),
        ("time(3)", "10:20:30.123", "37230123"),
        ("time", "10:20:30.123456", "37230123456"),
        ("time", "24:00:00", "86400000000"),
        ("timestamp(3)", "2024-02-29 10:20:30.123", "1709202030123"),
        ("timestamp(4)", "2024-02-29 10:20:30.1235", "1709202030123500"),
        ("timestamp", "1969-12-31 23:59:58.765432", "-1234568"),
    ];
    assert_decodes("", &rows);
}

#[test]
fn zoned_times_are_utc_text() {
    let rows = [
        ("timetz", "10:20:30.12+02", r#""08:20:30.12Z""#),
        ("timetz", "00:30:00+05:30", r#""19:00:00Z""#),
        ("timestamptz", "2024-02-29 00:00:00+00", r#""2024-02-29T00:00:00.000000Z""#),
        ("timestamptz(0)", "2024-02-29 08:20:30+00", r#""2024-02-29T08:20:30Z""#),
        ("timestamptz(3)", "2024-02-29 08:20:30.1+00", r#""2024-02-29T08:20:30.100Z""#),
    ];
    assert_decodes("", &rows);
}

#[test]
fn distant_and_infinite_times_have_values() {
    let rows = [
        ("date", "0044-03-15 BC", "-735160"),
        ("date", "1500-06-01", "-171513"),
        ("date", "12345-06-07", "3789548"),
        ("timestamp", "0044-03-15 12:00:00.5 BC", "-63517780799500000"),
        ("timestamptz", "0044-03-15 12:00:00.5+00 BC", r#""-0043-03-15T12:00:00.500000Z""#),
        ("timestamptz", "12345-06-07 08:09:10+00", r#""+12345-06-07T08:09:10.000000Z""#),
        ("timestamp", "infinity", "9223372036825200000"),
        ("timestamp(3)", "-infinity", "-9223372036832400"),
        ("timestamptz", "-infinity", r#""-infinity""#),
        // Debezium's overflow.
        ("date", "infinity", "2147483647"),
        ("date", "-infinity", "-2147483648"),
    ];
    assert_decodes("", &rows);
}

#[test]
fn a_time_mode_sets_the_unit_whatever_the_precision() {
    let connect = [
        ("time", "10:20:30.123456", "37230123"),
        ("timestamp", "1969-12-31 23:59:58.765432", "-1235"),
    ];
    assert_decodes("time.precision.mode=connect", &connect);
    let iso = [
        ("date", "2024-02-29", r#""2024-02-29Z""#),
        ("time(0)", "00:00:00", r#""00:00:00Z""#),
        ("timestamp(4)", "2024-02-29 10:20:30.1235", r#""2024-02-29T10:20:30.1235Z""#),
    ];
    assert_decodes("time.precision.mode=isostring", &iso);
    let second = |json| [("timestamp(0)", "1970-01-01 00:00:01", json)];
    assert_decodes("time.precision.mode=microseconds", &second("1000000"));
    assert_decodes("time.precision.mode=nanoseconds", &second("1000000000"));
    let time = [("time(0)", "00:00:01", "1000000")];
    assert_decodes("time.precision.mode=adaptive_time_microseconds", &time);
}

#[test]
fn intervals_are_microseconds_or_text_with_every_part() {
    for (text, count, written) in [
        ("P1Y2M3DT4H5M6.789S", "37091106789000", r#""P1Y2M3DT4H5M6.789S""#),
        ("P-1M1DT-1.5S", "-2543401500000", r#""P0Y-1M1DT0H0M-1.5S""#),
        ("PT0S", "0", r#""P0Y0M0DT0H0M0S""#),
    ] {
        assert_decodes("", &[("interval", text, count)]);
        assert_decodes("interval.handling.mode=string", &[("interval", text, written)]);
    }
}

#[test]
fn arrays_are_flat_lists_of_their_elements_values() {
    let rows = [
        ("int4[]", "{1,NULL,3}", "[1,null,3]"),
        ("int4[]", "{}", "[]"),
        ("int4[]", "[5:6]={7,8}", "[7,8]"),
        ("int8[]", "{9007199254740993}", "[9007199254740993]"),
        ("float8[]", "{1.5,NaN,NULL}", r#"[1.5,"NaN",null]"#),
        ("bool[]", "{t,f,NULL}", "[true,false,null]"),
        ("text[]", r#"{a,"b,c","q\"x",NULL,"NULL",""}"#, r#"["a","b,c","q\"x",null,"NULL",""]"#),
        ("jsonb[]", r#"{"{\"a\": 1}"}"#, r#"["{\"a\": 1}"]"#),
        ("bytea[]", r#"{"\\x00ff"}"#, r#"["AP8="]"#),
        ("numeric(6,2)[]", "{1.50,NULL}", r#"["AJY=",null]"#),
        ("time[]", "{10:20:30.123456}", "[37230123000]"),
        ("timestamp(3)[]", r#"{"2024-02-29 10:20:30.123"}"#, "[1709202030123]"),
        // Debezium gives nulls.
        ("int4[]", "{{1,2},{3,4}}", "[1,2,3,4]"),
    ];
    assert_decodes("", &rows);
}

#[test]
fn numbers_bits_and_points_are_spelt_as_in_java() {
    let rows = [
        ("int8", "-9223372036854775808", "-9223372036854775808"),
        ("oid", "4294967295", "4294967295"),
        ("float4", "1e-05", "1.0E-5"),
        ("float8", "-0", "-0.0"),
        ("float8", "-Infinity", r#""-Infinity""#),
        ("bit(1)", "1", "true"),
        ("bit(10)", "1000000011", r#""AwI=""#),
        ("bit(10)", "0000000000", r#""""#),
        ("varbit", "100000000", r#""AAE=""#),
        (
            "point",
            "(1.5,-2)",
            r#"{"x":1.5,"y":-2.0,"wkb":"AQEAAAAAAAAAAAD4PwAAAAAAAADA","srid":null}"#,
        ),
    ];
    assert_decodes("", &rows);
}

#[test]
fn bytes_follow_the_binary_mode() {
    for (mode, json) in [
        ("bytes", r#""AP/7/hA=""#),
        ("base64", r#""AP/7/hA=""#),
        ("base64-url-safe", r#""AP_7_hA=""#),
        ("hex", r#""00fffbfe10""#),
    ] {
        assert_decodes(
            &format!("binary.handling.mode={mode}"),
            &[("bytea", r"\x00fffbfe10", json)],
        );
    }
}

#[test]
fn hstore_is_in_the_order_of_a_hash_map() {
    let text = r#""a"=>NULL, "b"=>"1", "zz"=>"2", "k y"=>"v\"q""#;
    let json = r#"{"zz":"2","a":null,"b":"1","k y":"v\"q"}"#;
    assert_decodes("hstore.handling.mode=map", &[("hstore", text, json), ("hstore", "", "{}")]);
    assert_decodes("", &[("hstore", text, &serde_json::to_string(json).unwrap())]);
}

#[test]
fn unknown_types_are_left_out_unless_they_are_asked_for() {
    let unknown = table("t", &["n int4", "p pair", "b box", "i interval[]"]);
    let [sent] = shape("", &[insert(&unknown, &["1", "(1,a)", "(1,1),(0,0)", "{P1D}"])]);
    assert_eq!(sent.at("payload/after"), r#"{"n":1}"#);
    let rows = [
        ("pair", r#"(1,"a b")"#, r#""KDEsImEgYiIp""#),
        ("box", "(1,1),(0,0)", r#""KDEuMCwxLjApLCgwLjAsMC4wKQ==""#),
    ];
    assert_decodes("include.unknown.datatypes=true", &rows);
    assert_says(
        &table_refusal("", &table("t", &["p pair key"])),
        &["public.t", "column p", "pair"],
    );
}

#[test]
fn a_columns_schema_names_its_logical_type() {
    let logical = |kind: &str, name: &str, parameters: &str| {
        format!(
            r#"{{"type":"{kind}","optional":true,"name":"{name}","version":1{parameters},"field":"c"}}"#
        )
    };
    let scale = r#","parameters":{"scale":"2","connect.decimal.precision":"10"}"#;
    let labels = r#","parameters":{"allowed":"sad,ok"}"#;
    for (data_type, schema) in [
        ("int2", r#"{"type":"int16","optional":true,"field":"c"}"#.to_owned()),
        ("numeric(10,2)", logical("bytes", "org.apache.kafka.connect.data.Decimal", scale)),
        ("time(3)", logical("int32", "io.debezium.time.Time", "")),
        ("timestamp", logical("int64", "io.debezium.time.MicroTimestamp", "")),
        ("timestamptz", logical("string", "io.debezium.time.ZonedTimestamp", "")),
        ("jsonb", logical("string", "io.debezium.data.Json", "")),
        ("ltree", logical("string", "io.debezium.data.Ltree", "")),
        ("mood", logical("string", "io.debezium.data.Enum", labels)),
        ("mood_domain", logical("string", "io.debezium.data.Enum", labels)),
    ] {
        let [sent] = shape("", &[insert(&table("t", &[&format!("c {data_type}")]), &[NULL])]);
        assert_eq!(sent.at("schema/fields/1/fields/0"), schema);
    }
}

#[test]
fn a_null_becomes_the_columns_default_and_a_function_stands_for_zero() {
    let rows = [
        ("text = 'it''s'::text", NULL, r#""it's""#),
        ("int4 = '-7'::integer", NULL, "-7"),
        ("bool = true", NULL, "true"),
        ("numeric(6,2) = 1.5", NULL, r#""AJY=""#),
        ("date = '2024-03-01'::date", NULL, "19783"),
        ("timestamp = now()", NULL, "0"),
        ("timestamptz = CURRENT_TIMESTAMP", NULL, r#""1970-01-01T00:00:00.000000Z""#),
        ("uuid = gen_random_uuid()", NULL, r#""00000000-0000-0000-0000-000000000000""#),
        ("text = upper('x'::text)", NULL, r#""""#),
        ("int4[] = '{1}'::integer[]", NULL, "null"),
        ("int4 = (1 + 2)", NULL, "null"),
    ];
    assert_decodes("", &rows);
}

#[test]
fn a_delete_invents_values_for_required_columns() {
    for (column, json) in [
        ("c float8 required", "0.0"),
        ("c numeric required", r#"{"scale":0,"value":"AA=="}"#),
        ("c bool required", "false"),
        ("c uuid required", r#""""#),
        ("c timestamptz required", r#""1970-01-01T00:00:00Z""#),
        ("c int4[] required", "[]"),
        ("c text required = 'seven'::text", r#""seven""#),
        ("c text", "null"),
    ] {
        let event = delete(&table("t", &["id int4 key", column]), &["1", NULL]);
        let [sent, _tombstone] = shape(SCHEMALESS, &[event]);
        assert_eq!(sent.at("before/c"), json, "{column}");
    }
}

#[test]
fn an_untouched_large_value_is_the_old_rows_or_a_placeholder() {
    let rows = [
        ("text", UNCHANGED, r#""__debezium_unavailable_value""#),
        ("bytea", UNCHANGED, r#""X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==""#),
        ("text[]", UNCHANGED, r#"["__debezium_unavailable_value"]"#),
    ];
    assert_decodes("", &rows);
    assert_decodes("unavailable.value.placeholder=_d", &[("int4[]", UNCHANGED, "[95,100]")]);
    let doc = table("doc", &["id int4 key", "body text"]);
    let [sent] = shape(SCHEMALESS, &[update(&doc, Some(&["1", "long"]), &["1", UNCHANGED])]);
    assert_eq!(sent.at("after/body"), r#""long""#);
}

#[test]
fn masks_hash_replace_and_cut_text() {
    let v1 = [("varchar(40)", "ada@example.com", r#""7f0a74bbcb5d5b1edb5ca69a1310a8fa64b6a377""#)];
    assert_decodes("column.mask.hash.SHA-256.with.salt.pepper=public.t.c", &v1);
    let hash = r#""a361fc0516894a29805742d18c2062065108996bdee21d8eecda9c133147d723""#;
    let v2 = [("text", "Ada", hash), ("text", NULL, "null")];
    assert_decodes("column.mask.hash.v2.SHA-256.with.salt.pepper=public.t.c", &v2);
    let stars = [("text", "pw", r#""*****""#), ("text", NULL, r#""*****""#), ("int4", "36", "36")];
    assert_decodes("column.mask.with.5.chars=public.t.c", &stars);
    assert_decodes("column.truncate.to.4.chars=public.t.c", &[("text", "abéééé", r#""abéé""#)]);
}

#[test]
fn text_that_is_no_value_of_its_type_stops_the_route() {
    for (column, text) in [
        ("c int4", "1.5"),
        ("c numeric(4,1)", "1.25"),
        ("c date", "2023-02-29"),
        ("c interval", "1 day"),
        ("c bytea", r"\000"),
        ("c text[]", r#"{"open"#),
    ] {
        let error = try_shape("", &[insert(&table("t", &[column]), &[text])]).expect_err(column);
        assert_says(&error.message, &["public.t", "column c"]);
    }
}

#[test]
fn a_sparse_vector_has_javas_order_and_room_for_every_dimension() {
    use super::fixture::{insert, shape, table};
    let sparse = table("sparse", &["id int4 key", "s sparsevec"]);
    let events =
        ["{1:0.1,5:1,17:2,40:3}/50", "{39999:1}/40000"].map(|s| insert(&sparse, &["1", s]));
    let [narrow, wide] = shape("", &events);
    assert_eq!(narrow.at("payload/after/s/vector"), "[[40,3.0],[1,0.1],[17,2.0],[5,1.0]]");
    assert_eq!(wide.at("payload/after/s"), r#"{"dimensions":40000,"vector":[[39999,1.0]]}"#);
    let keys = "schema/fields/1/fields/1/fields/1/keys/type";
    assert_eq!([narrow.at(keys), wide.at(keys)], [r#""int16""#, r#""int32""#]);
}

#[test]
fn an_unchanged_large_value_is_never_taken_for_a_null() {
    use super::fixture::{UNCHANGED, shape, table, update};
    for (name, placeholder) in [
        ("vector", "[97.0,98.0]"),
        ("sparsevec", r#"{"dimensions":2,"vector":[[1,97.0],[2,98.0]]}"#),
        ("numeric", r#"{"scale":0,"value":"YWI="}"#),
        ("bool[]", "[true,false]"),
    ] {
        let large = table("large", &["id int4 key", &format!("v {name}")]);
        let event = update(&large, None, &["1", UNCHANGED]);
        let [sent] = shape("unavailable.value.placeholder=ab", &[event]);
        assert_eq!(sent.at("payload/after/v"), placeholder);
    }
}
