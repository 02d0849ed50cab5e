//! `${…}` in an option's value.

use super::fixture::{
    NULL, assert_says, connector, insert, item, load, properties, refusal, shape,
};
use crate::{Connector, is_secret, read_config};

fn password(connector: &Connector) -> &str {
    &connector.database.parameters.iter().find(|(name, _)| *name == "password").unwrap().1
}

#[track_caller]
fn assert_resolves(written: &str, resolved: &str) {
    assert_eq!(password(&connector(&format!("database.password={written}"))), resolved);
}

#[test]
fn variables_and_files_are_read() {
    assert_resolves("${env:SECRET}", "hunter2");
    assert_resolves("${SECRET}", "hunter2");
    assert_resolves("$SECRET", "hunter2");
    assert_resolves("a${env:SECRET}b${SECRET}c", "ahunter2bhunter2c");
    assert_resolves("${file:/secrets/db.properties:password}", "from a file");
    assert_resolves("${dir:/secrets:password}", "whole file");
}

#[test]
fn a_default_stands_in_only_for_an_unset_variable() {
    assert_resolves("${env:UNSET:-other}", "other");
    assert_resolves("${UNSET:-}", "");
    assert_resolves("${SECRET:-other}", "hunter2");
}

#[test]
fn what_only_resembles_a_placeholder_stays() {
    for text in ["$UNSET", "pa$$word", "${unclosed", "${routedByValue}", "${}"] {
        assert_resolves(text, text);
    }
}

#[test]
fn a_resolved_value_is_not_resolved_again() {
    assert_resolves("${env:NESTED}", "${env:SECRET}");
}

#[test]
fn a_regexs_group_is_no_variable() {
    let options = r"transforms=r
        transforms.r.type=org.apache.kafka.connect.transforms.RegexRouter
        transforms.r.regex=.*\.(?<SECRET>\w+)
        transforms.r.replacement=to.${SECRET}";
    let [sent] = shape(options, &[insert(&item(), &["1", "bolt", NULL])]);
    assert_eq!(sent.topic(), "to.item");
}

#[test]
fn a_worker_may_call_its_providers_anything() {
    let text = "connector.class=PostgresConnector\nname=a\ndatabase.password=${vars:SECRET}";
    let worker =
        "config.providers.vars.class=org.apache.kafka.common.config.provider.EnvVarConfigProvider";
    let connector = load(&read_config(text, Some(worker)).unwrap()).unwrap();
    assert_eq!(password(&connector), "hunter2");
}

#[test]
fn what_cant_be_resolved_is_refused_by_name() {
    for (written, words) in [
        ("${env:UNSET}", "UNSET"),
        ("${UNSET}", "UNSET"),
        ("${file:/nowhere:password}", "/nowhere"),
        ("${file:/secrets/db.properties:pin}", "no property pin"),
        ("${vault:path:key}", "can't resolve"),
    ] {
        assert_says(
            &refusal(&format!("database.password={written}")),
            &["database.password", words],
        );
    }
}

#[test]
fn a_refusal_shows_no_resolved_value_and_no_salt() {
    assert_says(&refusal("snapshot.mode=sometimes"), &["sometimes"]);
    for (options, option) in [
        ("snapshot.mode=${env:SECRET}", "snapshot.mode"),
        ("column.mask.hash.CRC32.with.salt.hunter2=a", "column.mask.hash.CRC32"),
        ("column.mask.hash.MD5.with.salt.hunter2=${env:UNSET}", "column.mask.hash.MD5"),
    ] {
        let message = refusal(options);
        assert_says(&message, &[option]);
        assert!(!message.contains("hunter2"), "{message}");
    }
}

#[test]
fn table_filters_compare_by_what_they_resolve_to() {
    let filters = |list: &str| {
        let options = format!("name=a\ntable.include.list={list}");
        load(&properties(&options)).unwrap().table_filters
    };
    assert_eq!(filters("${SECRET}"), filters("hunter2"));
    assert_ne!(filters("${SECRET}"), filters("other"));
}

#[test]
fn secrets_are_known_by_their_options_name() {
    let secrets = ["database.password", "producer.override.sasl.jaas.config", "ssl.keystore.key"];
    assert_eq!(secrets.map(is_secret), [true; 3]);
    assert_eq!(["database.user", "key.converter"].map(is_secret), [false; 2]);
}
