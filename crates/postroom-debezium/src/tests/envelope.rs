//! The records of a table's changes, before any transform.

use std::sync::Arc;

use postroom_model::{Event, Snapshot, SnapshotPlace, Table};

use super::fixture::{NULL, SCHEMALESS, delete, insert, item, row, shape, table, update};

fn begin(xid: u32) -> Event {
    Event::Begin { xid, lsn: 100, commit_lsn: 290, commit_time_us: 1_798_217_487_773_665 }
}

const COMMIT: Event = Event::Commit { end_lsn: 300 };

fn schemaless(options: &str) -> String {
    format!("{SCHEMALESS}{options}")
}

#[test]
fn an_insert_has_debeziums_envelope() {
    let [sent] = shape("", &[begin(850), insert(&item(), &["2", "nut", "5"]), COMMIT]);
    assert_eq!(sent.topic(), "shop.public.item");
    assert_eq!((sent.0.partition, sent.0.timestamp_ms), (None, None));
    let key = concat!(
        r#"{"schema":{"type":"struct","fields":[{"type":"int32","optional":false,"field":"id"}],"#,
        r#""optional":false,"name":"shop.public.item.Key"},"payload":{"id":2}}"#
    );
    assert_eq!(sent.key(), key);
    let now_ns = sent.at("payload/ts_ns");
    let payload = format!(
        concat!(
            r#"{{"before":null,"after":{{"id":2,"name":"nut","qty":5}},"source":{{"#,
            r#""version":"3.6.3.Final","connector":"postgresql","name":"shop","#,
            r#""ts_ms":1798217487773,"snapshot":"false","db":"app","sequence":"[null,\"200\"]","#,
            r#""ts_us":1798217487773665,"ts_ns":1798217487773665000,"schema":"public","#,
            r#""table":"item","txId":850,"lsn":200,"xmin":null,"origin":null,"origin_lsn":null}},"#,
            r#""transaction":null,"op":"c","ts_ms":{},"ts_us":{},"ts_ns":{}}}"#
        ),
        &now_ns[..13],
        &now_ns[..16],
        now_ns
    );
    assert_eq!(sent.at("payload"), payload);
    assert_eq!(sent.at("schema/name"), r#""shop.public.item.Envelope""#);
    assert_eq!(sent.at("schema/fields/1/name"), r#""shop.public.item.Value""#);
}

#[test]
fn four_context_headers_come_unless_they_are_turned_off() {
    let events = [insert(&item(), &["2", "nut", "5"])];
    let [sent] = shape("", &events);
    let names: Vec<_> = sent.0.headers.iter().map(|header| header.name.to_string()).collect();
    let expected = ["connectorLogicalName", "taskId", "connectorName", "runId"];
    assert_eq!(names, expected.map(|name| format!("__debezium.context.{name}")));
    let value = |index: usize| sent.0.headers[index].value.clone().unwrap();
    assert_eq!([0, 1, 2].map(value), ["shop", "0", "postgresql"]);
    assert_eq!(uuid::Uuid::try_parse_ascii(&value(3)).unwrap().get_version_num(), 7);
    let [bare] = shape("extended.headers.enabled=false", &events);
    assert!(bare.0.headers.is_empty());
}

#[test]
fn the_sequence_begins_with_the_last_commit() {
    let [sent] =
        shape(SCHEMALESS, &[begin(1), COMMIT, begin(2), insert(&item(), &["1", "a", NULL])]);
    assert_eq!(sent.at("source/sequence"), r#""[\"300\",\"200\"]""#);
}

#[test]
fn a_snapshots_rows_are_marked_by_their_place() {
    for ([first, first_in_table, last_in_table, last], marker) in [
        ([true, true, true, true], r#""last""#),
        ([true, true, true, false], r#""first""#),
        ([false, true, true, false], r#""last_in_data_collection""#),
        ([false, true, false, false], r#""first_in_data_collection""#),
        ([false, false, false, false], r#""true""#),
    ] {
        let place =
            SnapshotPlace { first, first_in_table, last_in_table, last, is_incremental: false };
        let (row, snapshot) = (row(&["1", "bolt", NULL]), Snapshot::default());
        let [sent] = shape(SCHEMALESS, &[Event::Read { table: item(), row, snapshot, place }]);
        assert_eq!((sent.at("op"), sent.at("source/snapshot")), (r#""r""#, marker));
    }
}

#[test]
fn a_delete_is_followed_by_a_tombstone() {
    let events = [delete(&item(), &["2", NULL, NULL])];
    let [deleted, tombstone] = shape(SCHEMALESS, &events);
    assert_eq!(deleted.at("before"), r#"{"id":2,"name":"","qty":null}"#);
    assert_eq!((deleted.at("after"), deleted.at("op")), ("null", r#""d""#));
    assert_eq!((tombstone.key(), tombstone.value()), (r#"{"id":2}"#, NULL));
    let [alone] = shape(&schemaless("tombstones.on.delete=false"), &events);
    assert_eq!(alone.at("op"), r#""d""#);
}

#[test]
fn a_change_of_key_is_a_delete_a_tombstone_and_an_insert() {
    let event = update(&item(), Some(&["1", NULL, NULL]), &["2", "nut", "5"]);
    let [deleted, tombstone, created] = shape(SCHEMALESS, &[event]);
    let (old, new) = (r#"{"id":1}"#, r#"{"id":2}"#);
    assert_eq!([deleted.key(), tombstone.key(), created.key()], [old, old, new]);
    assert_eq!([deleted.at("op"), tombstone.value(), created.at("op")], [r#""d""#, NULL, r#""c""#]);
    assert_eq!(deleted.headers(), [("__debezium.newkey", new)]);
    assert_eq!(tombstone.headers(), deleted.headers());
    assert_eq!(created.headers(), [("__debezium.oldkey", old)]);
    assert_eq!(created.0.headers[0].name, "__debezium.oldkey");
}

#[test]
fn a_key_that_the_log_doesnt_hold_is_never_made_up() {
    let mut by_index = Table::clone(&table("t", &["id int4 required", "code text key"]));
    by_index.key = vec![0];
    let by_index = Arc::new(by_index);
    let events =
        [update(&by_index, Some(&[NULL, "a"]), &["1", "b"]), delete(&by_index, &[NULL, "b"])];
    let [updated, deleted] = shape(SCHEMALESS, &events);
    assert_eq!((updated.key(), updated.at("op")), (r#"{"id":1}"#, r#""u""#));
    assert_eq!((deleted.key(), deleted.at("before")), (NULL, r#"{"id":null,"code":"b"}"#));
}

#[test]
fn a_table_without_a_key_still_has_tombstones() {
    let [deleted, tombstone] = shape(SCHEMALESS, &[delete(&table("t", &["n int4"]), &["1"])]);
    assert_eq!([deleted.key(), tombstone.key(), tombstone.value()], [NULL; 3]);
}

#[test]
fn the_config_chooses_the_keys_and_the_rows_columns() {
    let options = "message.key.columns=public.other:id;public.item:qty,id
                   column.exclude.list=.*\\.ID,public.item.n";
    let [sent] = shape(&schemaless(options), &[insert(&item(), &["2", "nut", "5"])]);
    assert_eq!(sent.key(), r#"{"qty":5,"id":2}"#);
    assert_eq!(sent.at("after"), r#"{"name":"nut","qty":5}"#);
}

#[test]
fn truncates_are_skipped_until_something_else_is() {
    let events =
        [update(&item(), None, &["2", "nut", "6"]), Event::Truncate { table: item(), lsn: 1 }];
    let [updated] = shape(SCHEMALESS, &events);
    assert_eq!((updated.at("op"), updated.at("before")), (r#""u""#, "null"));
    let [truncated] = shape(&schemaless("skipped.operations=u"), &events);
    assert_eq!(
        [truncated.at("op"), truncated.key(), truncated.at("after")],
        [r#""t""#, NULL, "null"]
    );
}

#[test]
fn an_update_of_nothing_that_is_sent_can_be_skipped() {
    let options = "skip.messages.without.change=true\ncolumn.exclude.list=public.item.qty";
    let from_nut = |after| update(&item(), Some(&["2", "nut", "5"]), after);
    let events = [from_nut(&["2", "nut", "6"]), from_nut(&["2", "bolt", "5"])];
    let [sent] = shape(&schemaless(options), &events);
    assert_eq!(sent.at("after"), r#"{"id":2,"name":"bolt"}"#);
}

#[test]
fn a_changed_table_gets_a_new_layout() {
    let (old, new) = (table("t", &["a int4"]), table("t", &["b text", "c bool"]));
    let [first, second] = shape(SCHEMALESS, &[insert(&old, &["1"]), insert(&new, &["1", "t"])]);
    assert_eq!([first.at("after"), second.at("after")], [r#"{"a":1}"#, r#"{"b":"1","c":true}"#]);
}

#[test]
fn names_are_made_fit_for_kafka_and_on_request_for_avro() {
    let lines = table("Order-Lines 注文", &["größe text", "1st text"]);
    let events = [insert(&lines, &["M", "f"])];
    let [plain] = shape("", &events);
    assert_eq!(plain.topic(), "shop.public.Order-Lines___");
    assert_eq!(plain.at("payload/after"), r#"{"größe":"M","1st":"f"}"#);
    let [avro] =
        shape("schema.name.adjustment.mode=avro\nfield.name.adjustment.mode=avro", &events);
    assert_eq!(avro.topic(), plain.topic());
    assert_eq!(avro.at("schema/name"), r#""shop.public.Order_Lines___.Envelope""#);
    assert_eq!(avro.at("payload/after"), r#"{"gr__e":"M","_1st":"f"}"#);
}

#[test]
fn transaction_metadata_counts_changes_but_not_tombstones() {
    let events = [
        begin(7),
        delete(&item(), &["2", NULL, NULL]),
        insert(&table("orders", &["id int4 key"]), &["1"]),
        COMMIT,
    ];
    let options = schemaless("provide.transaction.metadata=true");
    let [began, _deleted, _tombstone, order, ended] = shape(&options, &events);
    assert_eq!((began.topic(), began.key()), ("shop.transaction", r#"{"id":"7:100"}"#));
    assert_eq!(
        began.value(),
        r#"{"status":"BEGIN","id":"7:100","event_count":null,"data_collections":null,"ts_ms":1798217487773}"#
    );
    assert_eq!(
        order.at("transaction"),
        r#"{"id":"7:200","total_order":2,"data_collection_order":1}"#
    );
    assert_eq!([ended.at("status"), ended.at("id")], [r#""END""#, r#""7:300""#]);
    assert_eq!(ended.at("event_count"), "2");
    assert_eq!(
        ended.at("data_collections"),
        r#"[{"data_collection":"public.item","event_count":1},{"data_collection":"public.orders","event_count":1}]"#
    );
    assert!(began.0.headers.is_empty());
}

#[test]
fn messages_and_heartbeats_have_topics_of_their_own() {
    let message = |prefix: &str| Event::Message {
        prefix: prefix.to_owned(),
        content: "now".into(),
        transactional: false,
        lsn: 1,
    };
    let events = [message("noise"), message("ping"), Event::Heartbeat];
    let [ping, beat] = shape(&schemaless("message.prefix.exclude.list=noise"), &events);
    assert_eq!((ping.topic(), ping.key()), ("shop.message", r#"{"prefix":"ping"}"#));
    assert_eq!(ping.at("message"), r#"{"prefix":"ping","content":"bm93"}"#);
    assert_eq!([ping.at("op"), ping.at("source/txId")], [r#""m""#, "null"]);
    assert_eq!((beat.topic(), beat.0.partition), ("__debezium-heartbeat.shop", Some(0)));
    assert_eq!(beat.key(), r#"{"serverName":"shop"}"#);
}
