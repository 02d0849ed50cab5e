//! From a value to its bytes. The outbox router makes one column the whole value, or a header.

use super::fixture::{NULL, Sent, assert_says, insert, refusal, shape, table, table_refusal};
use super::outbox::{outbox, router};

const JSON: &str = "org.apache.kafka.connect.json.JsonConverter";
const STRING: &str = "org.apache.kafka.connect.storage.StringConverter";
const BYTE_ARRAY: &str = "org.apache.kafka.connect.converters.ByteArrayConverter";
const BINARY_DATA: &str = "io.debezium.converters.BinaryDataConverter";
const NO_SCHEMAS: &str = "schemas.enable=false";

fn options(class: &str, settings: &[&str]) -> String {
    let start = format!("{}value.converter={class}\n", router(&[]));
    settings.iter().fold(start, |all, line| format!("{all}value.converter.{line}\n"))
}

fn convert(options: &str, data_type: &str, text: &str) -> Sent {
    let [sent] = shape(options, &[insert(&outbox(data_type, &[]), &["e-1", "a", "o-1", text])]);
    sent
}

#[test]
fn json_has_jacksons_escapes() {
    let options = options(JSON, &[NO_SCHEMAS]);
    let (text, json) =
        ("\t\n\"\\/\u{1}\u{1f}é\u{2028}😀", "\\t\\n\\\"\\\\/\\u0001\\u001Fé\u{2028}");
    // Text is searched in blocks of 16 bytes, so each character takes every place in one.
    for padding in (0..=32).map(|length| "x".repeat(length)) {
        let sent = convert(&options, "text", &format!("{padding}{text}{padding}"));
        assert_eq!(sent.value(), format!(r#""{padding}{json}\uD83D\uDE00{padding}""#));
    }
}

#[test]
fn a_null_with_a_schema_is_no_kafka_null_in_json() {
    let null = |class, settings| convert(&options(class, settings), "text", NULL).0.value;
    let with_schema = r#"{"schema":{"type":"string","optional":true},"payload":null}"#;
    assert_eq!(null(JSON, &[]).unwrap(), with_schema);
    assert_eq!(null(JSON, &[NO_SCHEMAS]).unwrap(), "null");
    assert_eq!(null(STRING, &[]), None);
    assert_eq!(convert(&options(BYTE_ARRAY, &[]), "bytea", NULL).0.value, None);
}

#[test]
fn json_can_keep_a_null_that_has_a_default() {
    let table = table("t", &["c text = 'v'::text"]);
    let options =
        format!("value.converter={JSON}\nvalue.converter.replace.null.with.default=false");
    let [sent] = shape(&options, &[insert(&table, &[NULL])]);
    assert_eq!(sent.at("payload/after/c"), "null");
    assert_eq!(sent.at("schema/fields/1/fields/0/default"), r#""v""#);
}

#[test]
fn json_can_write_decimals_as_numbers() {
    let options = options(JSON, &[NO_SCHEMAS, "decimal.format=NUMERIC"]);
    for text in ["12.50", "-0.01", "0.00"] {
        assert_eq!(convert(&options, "numeric(10,2)", text).value(), text);
    }
}

#[test]
fn the_string_converter_gives_postgresqls_text_or_javas() {
    let plain = options(STRING, &[]);
    assert_eq!(convert(&plain, "jsonb", r#"{"a": "😀"}"#).value(), r#"{"a": "😀"}"#);
    let expanding = plain + "transforms.outbox.table.expand.json.payload=true";
    let payload = r#"{"ss": ["a", "b"], "xs": [1, null, 3], "a": {"f": 1.50}, "e": {}}"#;
    assert_eq!(
        convert(&expanding, "jsonb", payload).value(),
        "Struct{ss=[a, b],xs=[1, null, 3],a=Struct{f=1.5},e=Struct{}}"
    );
}

#[test]
fn bytes_pass_through_each_binary_converter() {
    for class in [BYTE_ARRAY, BINARY_DATA, "io.debezium.converters.ByteArrayConverter"] {
        let sent = convert(&options(class, &[]), "bytea", r"\x00ff10fe");
        assert_eq!(sent.0.value.unwrap(), [0x00, 0xff, 0x10, 0xfe][..], "{class}");
    }
}

#[test]
fn what_isnt_bytes_needs_a_delegate() {
    let message = table_refusal(&options(BINARY_DATA, &[]), &outbox("text", &[]));
    assert_says(&message, &["value.converter", "takes bytes"]);
    let delegate = format!("delegate.converter.type={JSON}");
    let options =
        options(BINARY_DATA, &[&delegate, "delegate.converter.type.schemas.enable=false"]);
    assert_eq!(convert(&options, "text", "x").value(), r#""x""#);
}

#[test]
fn headers_are_bare_text() {
    let options = router(&["table.fields.additional.placement=h:header"]);
    for (column, text, header) in [
        ("h text", r#"say "hi""#, r#"say "hi""#),
        ("h bool", "t", "true"),
        ("h numeric(8,2)", "12.50", "12.50"),
        ("h float8", "10000000000", "1.0E10"),
        ("h timestamp", "2024-03-01 10:20:30.123456", "1709288430123456"),
        ("h date", "2024-03-01", "19783"),
        ("h bytea", r"\x00ff10", "AP8Q"),
        ("h text[]", r#"{x,"y \"z\"",NULL}"#, r#"["x","y \"z\"",null]"#),
        ("h int8", NULL, NULL),
        ("h text = 'main'::text", NULL, "main"),
    ] {
        let event = insert(&outbox("text", &[column]), &["e-1", "a", "o-1", "x", text]);
        let [sent] = shape(&options, &[event]);
        assert_eq!(sent.headers(), [("id", "e-1"), ("h", header)], "{column}");
    }
}

#[test]
fn headers_can_be_json() {
    let options = router(&[]) + &format!("header.converter={JSON}\nheader.converter.{NO_SCHEMAS}");
    assert_eq!(convert(&options, "text", "x").headers(), [("id", r#""e-1""#)]);
}

#[test]
fn a_setting_that_postroom_cant_honour_is_refused() {
    let message = refusal(&options(STRING, &["converter.encoding=UTF-16"]));
    assert_says(&message, &["value.converter.converter.encoding"]);
    assert_says(&refusal(&options(JSON, &["decimal.format=hex"])), &["decimal.format"]);
}
