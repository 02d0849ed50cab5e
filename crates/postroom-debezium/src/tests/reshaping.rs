//! Where the transforms of values, times, headers and messages meet what no recorded case holds:
//! bad options, bad values, and records on which Debezium fails.

use postroom_model::Event;

use super::fixture::{
    NULL, assert_says, connector, delete, insert, item, refusal, rejection, shape, table,
    table_refusal,
};
use super::transforms::{UNWRAP, chain, schemaless};

const DECODE: &str =
    "io.debezium.connector.postgresql.transforms.DecodeLogicalDecodingMessageContent";
const ROUTER: &str = "io.debezium.transforms.outbox.EventRouter";
const PARTITION: &str = "io.debezium.transforms.partitions.PartitionRouting";
const TIMEZONE: &str = "io.debezium.transforms.TimezoneConverter";

fn message(content: &'static [u8]) -> Event {
    Event::Message { prefix: "p".to_owned(), content: content.into(), transactional: false, lsn: 1 }
}

#[test]
fn a_bad_option_is_refused_by_name() {
    for (step, option) in [
        (&["Cast$Value", "spec=a:decimal"][..], "spec"),
        (&["Cast$Key", "spec=int8,a:int8"], "spec"),
        (&["MaskField$Value"], "fields"),
        (&["TimestampConverter$Value", "target.type=string"], "format"),
        (&["TimestampRouter", "timestamp.format=yyyy-QQ"], "timestamp.format"),
        (&["HeaderFrom$Key", "fields=a,b", "headers=a", "operation=move"], "headers"),
        (
            &[PARTITION, "partition.payload.fields=a", "partition.topic.num=0"],
            "partition.topic.num",
        ),
        (&[TIMEZONE, "converted.timezone=Mars/Olympus"], "converted.timezone"),
        (&[TIMEZONE, "converted.timezone=UTC", "include.list=a:b:c"], "include.list"),
        (&["io.debezium.transforms.Filter", "language=jsr223.groovy"], "type"),
    ] {
        assert_says(&refusal(&chain(&[step])), &[&format!("transforms.t0.{option}")]);
    }
    let hex = chain(&[&[DECODE]]) + "binary.handling.mode=hex";
    assert_says(&refusal(&hex), &["binary.handling.mode"]);
}

#[test]
fn a_table_that_a_transform_can_never_take_is_refused_at_the_start() {
    let odd = table("odd", &["id int4 key", "raw bytea", "day date", "tags hstore", "at text"]);
    for (step, words) in [
        (&["Cast$Value", "spec=raw:int32"][..], "can't be cast"),
        (&["MaskField$Value", "fields=id", "replacement=x"], "can't be masked"),
        (&["TimestampConverter$Value", "field=day", "target.type=unix"], "time.precision.mode"),
        (&["TimestampConverter$Value", "field=at", "target.type=unix"], "needs a format"),
        (&["Flatten$Value"], "is a map"),
        (&["TimestampRouter"], "no timestamp"),
    ] {
        let options = chain(&[&[UNWRAP], step]) + "hstore.handling.mode=map";
        let error = connector(&options).shaper("app").check(&odd).unwrap_err();
        assert_says(&format!("{error:?}"), &["public.odd", words]);
    }
    let by_bytes = [PARTITION, "partition.payload.fields=change.raw", "partition.topic.num=2"];
    assert_says(&table_refusal(&chain(&[&by_bytes]), &odd), &["change.raw", "bytes"]);
}

#[test]
fn text_that_doesnt_parse_rejects_only_its_record_and_isnt_shown() {
    for step in [
        &["Cast$Value", "spec=name:int8"][..],
        &["TimestampConverter$Value", "field=name", "target.type=unix", "format=yyyy-MM"],
    ] {
        let options = chain(&[&[UNWRAP], step]);
        connector(&options).shaper("app").check(&item()).unwrap();
        let why = rejection(&options, insert(&item(), &["1", "3000", NULL]));
        assert!(why.contains("field name") && !why.contains("3000"), "{why}");
    }
}

#[test]
fn a_tombstone_passes_every_transform_of_values() {
    for step in [
        &["Cast$Value", "spec=op:string"][..],
        &["MaskField$Value", "fields=op"],
        &["TimestampConverter$Value", "field=ts_ms", "target.type=Date"],
        &["Flatten$Value"],
        &["HeaderFrom$Value", "fields=op", "headers=op", "operation=move"],
        &[DECODE],
    ] {
        let [_, tombstone] = shape(&chain(&[step]), &[delete(&item(), &["1", NULL, NULL])]);
        assert_eq!(tombstone.value(), NULL, "{step:?}");
    }
}

#[test]
fn a_masked_decimal_keeps_its_scale() {
    let priced = table("priced", &["id int4 key", "price numeric(6,2)"]);
    let options = schemaless(&[&[UNWRAP], &["MaskField$Value", "fields=price", "replacement=1"]]);
    let options = options + "value.converter.decimal.format=numeric";
    let [masked] = shape(&options, &[insert(&priced, &["1", "12.50"])]);
    assert_eq!(masked.at("price"), "1.00");
}

#[test]
fn a_header_for_a_row_that_is_absent_leaves_it_null() {
    let step = [
        "io.debezium.transforms.HeaderToValue",
        "headers=__debezium.context.taskId",
        "fields=after.task",
        "operation=copy",
    ];
    let events = [insert(&item(), &["1", "a", NULL]), delete(&item(), &["1", NULL, NULL])];
    let [created, deleted, _] = shape(&chain(&[&step]), &events);
    assert_eq!(created.at("payload/after/task"), r#""0""#);
    assert_eq!(
        [deleted.at("payload/after"), deleted.at("schema/fields/1/optional")],
        ["null", "true"]
    );
}

#[test]
fn infinite_times_stay_as_they_are_in_any_zone() {
    let times = table("times", &["id int4 key", "zoned timestamptz", "plain timestamp"]);
    let options = schemaless(&[&[TIMEZONE, "converted.timezone=Asia/Tokyo"]]);
    let [endless] = shape(&options, &[insert(&times, &["1", "-infinity", "infinity"])]);
    assert_eq!(endless.at("after"), r#"{"id":1,"zoned":"-infinity","plain":9223372036825200000}"#);
}

#[test]
fn a_message_that_is_no_event_is_rejected() {
    let options = chain(&[&[DECODE], &[ROUTER]]);
    assert!(connector(&options).needs_only_inserts());
    for content in [&b"plain"[..], b"[1]", b"{\"id\": \"\xff\"}", b"{", b""] {
        assert_says(&rejection(&options, message(content)), &["no JSON object"]);
    }
    assert_says(&rejection(&options, message(br#"{"id": 1}"#)), &["payload"]);
}

#[test]
fn a_messages_payload_that_no_schema_describes_is_sent_as_it_is() {
    let event =
        br#" {"id": 1, "aggregatetype": "a", "aggregateid": "k", "payload": {"n": [1, 2.5]}}"#;
    let [sent] = shape(&schemaless(&[&[DECODE], &[ROUTER]]), &[message(event)]);
    assert_eq!([sent.topic(), sent.value()], ["outbox.event.a", r#"{"n": [1, 2.5]}"#]);
}

#[test]
fn a_tombstone_gets_the_headers_that_unwrapping_adds_to_its_delete() {
    let unwrap =
        [UNWRAP, "add.headers=op", "delete.tombstone.handling.mode=rewrite-with-tombstone"];
    let options = chain(&[&unwrap, &["InsertHeader", "header=a", "value.literal=x"]]);
    let events = [delete(&item(), &["1", NULL, NULL]), insert(&item(), &["1", "a", NULL])];
    let [_, tombstone, created] = shape(&options, &events);
    assert_eq!(tombstone.headers(), [("__op", "d"), ("__op", "d"), ("a", "x")]);
    assert_eq!(created.headers(), [("__op", "c"), ("a", "x")]);
}
