use postroom_model::{BinlogPlace, Change, Event, SnapshotPlace};

use super::{GTID, MARIADB, MYSQL, at, lamps, place, read, table};
use crate::tests::fixture::{NULL, SCHEMALESS, Sent, delete, insert, shape, update};

const BEGIN: Event = Event::Begin { xid: 0, lsn: 0, commit_lsn: 0, commit_time_us: 0 };
const COMMIT: Event = Event::Commit { end_lsn: 0 };

fn in_transaction(position: u64) -> BinlogPlace {
    let query = Some("INSERT INTO lamps".into());
    BinlogPlace { gtid: Some(GTID.into()), thread: Some(58), query, ..place(position) }
}

#[test]
fn an_event_is_no_larger_for_a_binlog() {
    assert!(size_of::<Event>() <= 72);
}

#[test]
fn the_source_says_where_a_row_stands() {
    let lamps = lamps();
    let [snapshot, first, second, incremental, truncate] = shape(
        &format!("{MYSQL}{SCHEMALESS}include.query=true\nskipped.operations=none"),
        &[
            at(place(904)),
            read(&lamps, &["1", "desk", "40"], SnapshotPlace { first: true, ..Default::default() }),
            at(in_transaction(1319)),
            insert(&lamps, &["3", "porch", "60"]),
            insert(&lamps, &["4", "attic", NULL]),
            read(
                &lamps,
                &["1", "desk", "40"],
                SnapshotPlace { is_incremental: true, ..Default::default() },
            ),
            at(place(2084)),
            Event::Truncate { table: lamps.clone(), lsn: 0 },
        ],
    );
    assert_eq!((snapshot.topic(), snapshot.key()), ("shop.app.lamps", r#"{"id":1}"#));
    assert_eq!(
        snapshot.at("source"),
        r#"{"version":"3.6.1.Final","connector":"mysql","name":"shop","ts_ms":1798541216000,"snapshot":"first","db":"app","sequence":null,"ts_us":1798541216000000,"ts_ns":1798541216000000000,"table":"lamps","server_id":0,"gtid":null,"file":"binlog.000001","pos":904,"row":0,"thread":null,"query":null}"#
    );
    let origin = |sent: &Sent| {
        let names = ["snapshot", "ts_us", "server_id", "gtid", "pos", "row", "thread", "query"];
        names
            .map(|name| sent.at(&format!("source/{name}")).replace('"', "").replace(GTID, "G"))
            .join(" ")
    };
    assert_eq!(origin(&first), "false 1798541249889123 1 G 1319 0 58 INSERT INTO lamps");
    assert_eq!(origin(&second), "false 1798541249889123 1 G 1319 1 58 INSERT INTO lamps");
    assert_eq!(origin(&incremental), "incremental 1798541216000000 1 G 1319 1 58 null");
    assert_eq!(origin(&truncate), "false 1798541249889000 1 null 2084 1 null null");
    assert_eq!((truncate.key(), truncate.at("op")), (NULL, r#""t""#));

    let [sent] = shape(MARIADB, &[at(in_transaction(4)), insert(&lamps, &["3", "porch", "60"])]);
    assert_eq!(sent.at("schema/fields/2/name"), r#""io.debezium.connector.mariadb.Source""#);
    assert_eq!(sent.0.header("__debezium.context.connectorName").unwrap(), "mariadb");
    assert_eq!([sent.at("payload/source/thread"), sent.at("payload/source/query")], ["null"; 2]);
}

#[test]
fn a_transaction_has_one_id_throughout() {
    let (lamps, options) =
        (lamps(), format!("{MYSQL}{SCHEMALESS}provide.transaction.metadata=true"));
    for (place, id) in [(in_transaction(7), GTID), (place(7), "file=binlog.000001,pos=7")] {
        let later = BinlogPlace { position: 99, ..place.clone() };
        let events = [at(place), BEGIN, at(later), delete(&lamps, &["1", "desk", "40"]), COMMIT];
        let [begin, change, tombstone, end] = shape(&options, &events);
        assert_eq!(begin.key(), format!(r#"{{"id":"{id}"}}"#));
        assert_eq!(change.at("before"), r#"{"id":1,"name":"desk","watts":40}"#);
        assert_eq!(change.at("transaction/id"), format!("\"{id}\""));
        assert_eq!(tombstone.value(), NULL);
        let counts = r#""event_count":1,"data_collections":[{"data_collection":"app.lamps","event_count":1}]"#;
        assert_eq!(
            end.value(),
            format!(r#"{{"status":"END","id":"{id}",{counts},"ts_ms":1798541249889}}"#)
        );
    }
}

#[test]
fn the_key_is_the_primary_or_a_unique_one_without_nulls() {
    for (keys, key) in [
        ("PRIMARY KEY (B, a), UNIQUE (a)", r#"{"b":2,"a":1}"#),
        ("UNIQUE (n), UNIQUE ((a + 1), b), UNIQUE (b), UNIQUE (a)", r#"{"b":2}"#),
        ("UNIQUE (a, n)", NULL),
    ] {
        let table = table("t", &format!("a int NOT NULL, b int NOT NULL, n int, {keys}"));
        let [sent] = shape(&format!("{MYSQL}{SCHEMALESS}"), &[insert(&table, &["1", "2", "3"])]);
        assert_eq!(sent.key(), key, "{keys}");
    }
}

#[test]
fn operations_are_skipped_before_a_change_of_key_is_split() {
    let moved = [update(&lamps(), Some(&["1", "desk", "40"]), &["2", "desk", "40"])];
    let [old, _, new] = shape(&format!("{MYSQL}{SCHEMALESS}skipped.operations=c,d"), &moved);
    assert_eq!(old.headers(), [("__debezium.newkey", r#"{"id":2}"#)]);
    assert_eq!(new.headers(), [("__debezium.oldkey", r#"{"id":1}"#)]);
    let [] = shape(&format!("{MYSQL}skipped.operations=u"), &moved);
}

#[test]
fn rows_of_other_sources_are_dropped() {
    let lamps = lamps();
    let of = |gtid: &str| at(BinlogPlace { gtid: Some(gtid.into()), ..place(4) });
    let row = |id| insert(&lamps, &[id, "desk", "40"]);
    let events = [of(GTID), row("1"), of("0-1-3"), row("2")];
    for (options, key) in [
        ("includes=0E70C096-.*", r#"{"id":1}"#),
        ("includes=0-1", r#"{"id":2}"#),
        ("excludes=0-1", r#"{"id":1}"#),
    ] {
        let [sent] = shape(&format!("{MYSQL}{SCHEMALESS}gtid.source.{options}"), &events);
        assert_eq!(sent.key(), key, "{options}");
    }
    let options = format!("{MYSQL}gtid.source.excludes=.*\ngtid.source.filter.dml.events=false");
    let [_, _] = shape(&options, &events);
}

#[test]
fn transforms_work_on_top() {
    let columns =
        "id char(36) PRIMARY KEY, aggregatetype varchar(9), aggregateid varchar(9), payload json";
    let after = super::row(&["e-1", "order", "o-2", "{\"by\": \"Zoë\", \"total\": \t12345678.9}"]);
    let event =
        Event::Change { table: table("outbox", columns), change: Change::Insert { after }, lsn: 0 };
    let router = "transforms=o\ntransforms.o.type=io.debezium.transforms.outbox.EventRouter
        transforms.o.table.expand.json.payload=true";
    let [sent] = shape(&format!("{MYSQL}{SCHEMALESS}{router}"), &[event]);
    assert_eq!((sent.topic(), sent.key()), ("outbox.event.order", r#""o-2""#));
    assert_eq!(sent.value(), r#"{"by":"Zoë","total":1.23456789E7}"#);

    let chain = "transforms=r,u\ntransforms.r.type=io.debezium.connector.mysql.transforms.ReadToInsertEvent
        transforms.u.type=io.debezium.transforms.ExtractNewRecordState\ntransforms.u.add.fields=op,file";
    let events = [at(place(4)), read(&lamps(), &["1", "desk", NULL], SnapshotPlace::default())];
    let [sent] = shape(&format!("{MYSQL}{SCHEMALESS}{chain}"), &events);
    assert_eq!(
        sent.value(),
        r#"{"id":1,"name":"desk","watts":null,"__op":"c","__file":"binlog.000001"}"#
    );
}
