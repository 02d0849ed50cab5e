//! Where signals come from, and what they ask for.

use super::fixture::{assert_says, connector, refusal};
use crate::{Signal, TableChoice};

fn start(data: &str) -> TableChoice {
    match connector("").signal("execute-snapshot", Some(data)) {
        Ok(Some(Signal::Start(choice))) => choice,
        other => panic!("{other:?}"),
    }
}

#[test]
fn the_table_of_signals_is_captured_whatever_the_filters_say() {
    let options = "table.include.list=public.a\nsignal.data.collection=ops.\"My.Signals\"";
    let enabled = connector(options);
    assert_eq!(enabled.signal_table, Some(("ops".to_owned(), "My.Signals".to_owned())));
    assert!(enabled.captures("ops", "My.Signals").unwrap() && enabled.signal_topic.is_none());
    assert_eq!(connector(&format!("{options}\nsignal.enabled.channels=kafka")).signal_table, None);
}

#[test]
fn the_kafka_channel_has_a_topic_and_a_consumer() {
    let connector = connector(
        "signal.enabled.channels=source,kafka
         signal.kafka.bootstrap.servers=broker:9092
         signal.consumer.security.protocol=SSL",
    );
    let topic = connector.signal_topic.as_ref().unwrap();
    assert_eq!((&*topic.name, topic.brokers.as_deref()), ("shop-signal", Some("broker:9092")));
    assert_eq!(topic.consumer["security.protocol"], "SSL");
    let value = br#"{"type":"execute-snapshot","data":{"data-collections":["public.a"]}}"#;
    assert!(matches!(connector.kafka_signal(Some(b"shop"), value), Ok(Some(Signal::Start(_)))));
    assert!(matches!(connector.kafka_signal(Some(b"other"), b"junk"), Ok(None)));
    assert!(matches!(connector.kafka_signal(None, value), Ok(None)));
    assert_says(&connector.kafka_signal(Some(b"shop"), b"[").unwrap_err().message, &["JSON"]);
    assert_says(&refusal("signal.enabled.channels=source,jmx"), &["jmx", "source and kafka"]);
}

#[test]
fn a_start_chooses_tables_and_their_rows() {
    let choice = start(
        r#"{"data-collections": ["public.ord.*", "\"public\".\"A (b\""],
            "additional-conditions": [{"data-collection": "public.orders", "filter": "id > 1"}]}"#,
    );
    assert!(choice.includes("public", "order_lines") && choice.includes("public", "A (b"));
    assert!(!choice.includes("public", "word"));
    assert_eq!(choice.condition("public", "orders"), Some("id > 1"));
    assert_eq!(choice.condition("public", "order_lines"), None);

    let blocking = start(
        r#"{"type": "BLOCKING", "data-collections": ["s.t"], "additional-conditions":
            [{"data-collection": "s.t", "filter": "SELECT * FROM s.t WHERE n = 0 ORDER BY id"}]}"#,
    );
    assert_eq!(blocking.condition("s", "t"), Some("n = 0"));
}

#[test]
fn the_other_signals_are_told_apart() {
    let signal = |kind| connector("").signal(kind, None).unwrap();
    assert!(matches!(signal("stop-snapshot"), Some(Signal::Stop(all)) if all.includes("s", "t")));
    assert!(matches!(signal("pause-snapshot"), Some(Signal::Pause)));
    assert!(matches!(signal("resume-snapshot"), Some(Signal::Resume)));
    assert!(signal("log").is_none() && signal("snapshot-window-open").is_none());
}

#[test]
fn a_bad_signal_says_what_is_wrong() {
    for (data, words) in [
        ("{", "no JSON object"),
        ("{}", "names no table"),
        (r#"{"data-collections": "s.t"}"#, "no array"),
        (r#"{"data-collections": [1]}"#, "no string"),
        (r#"{"data-collections": ["s.(t"]}"#, "regular expression"),
        (r#"{"data-collections": ["s.t"], "type": "quick"}"#, "neither"),
        (r#"{"additional-conditions": [{"data-collection": "s.t"}]}"#, "no filter"),
        (
            r#"{"type": "blocking", "additional-conditions":
                [{"data-collection": "s.t", "filter": "SELECT a FROM s.t"}]}"#,
            "blocking",
        ),
    ] {
        let error = connector("").signal("execute-snapshot", Some(data)).unwrap_err();
        assert_says(&error.message, &[words]);
    }
    assert_says(&connector("").signal("snapshot", None).unwrap_err().message, &["\"snapshot\""]);
}
