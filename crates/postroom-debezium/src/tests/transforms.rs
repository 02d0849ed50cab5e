//! Every transform but the outbox router, and the predicates.

use postroom_model::Event;

use super::fixture::{
    NULL, SCHEMALESS, Sent, assert_says, delete, insert, item, refusal, rejection, shape, table,
    table_refusal,
};

pub(super) const UNWRAP: &str = "io.debezium.transforms.ExtractNewRecordState";
const ROW: &str = r#"{"id":2,"name":"nut","qty":5}"#;

/// Each step is a class, Connect's own without its package, and then its settings.
pub(super) fn chain(steps: &[&[&str]]) -> String {
    let aliases: Vec<_> = (0..steps.len()).map(|index| format!("t{index}")).collect();
    let mut options = format!("transforms={}\n", aliases.join(","));
    for (alias, step) in aliases.iter().zip(steps) {
        let package =
            if step[0].contains('.') { "" } else { "org.apache.kafka.connect.transforms." };
        options += &format!("transforms.{alias}.type={package}{}\n", step[0]);
        for setting in &step[1..] {
            options += &format!("transforms.{alias}.{setting}\n");
        }
    }
    options
}

pub(super) fn schemaless(steps: &[&[&str]]) -> String {
    chain(steps) + SCHEMALESS
}

fn nut() -> Event {
    insert(&item(), &["2", "nut", "5"])
}

fn no_nut() -> Event {
    delete(&item(), &["2", NULL, NULL])
}

/// The record of an insert, unwrapped and then put through `step`.
fn unwrapped(step: &[&str]) -> Sent {
    let [sent] = shape(&schemaless(&[&[UNWRAP], step]), &[nut()]);
    sent
}

#[test]
fn unwrapping_gives_the_row_and_a_null_with_a_schema_for_a_delete() {
    let [created, deleted] = shape(&chain(&[&[UNWRAP]]), &[nut(), no_nut()]);
    assert_eq!([created.at("payload"), deleted.at("payload")], [ROW, "null"]);
    assert_eq!([created.at("schema/optional"), deleted.at("schema/optional")], ["false", "true"]);
    assert_eq!(deleted.at("schema/name"), r#""shop.public.item.Value""#);
}

#[test]
fn each_mode_of_unwrapping_has_its_own_deletes() {
    let mode = |mode| schemaless(&[&[UNWRAP, &format!("delete.tombstone.handling.mode={mode}")]]);
    let rewritten = r#"{"id":2,"name":"","qty":null,"__deleted":"true"}"#;
    let [created] = shape(&mode("drop"), &[nut(), no_nut()]);
    assert_eq!(created.value(), ROW);
    let [created, deleted] = shape(&mode("rewrite"), &[nut(), no_nut()]);
    assert_eq!([created.at("__deleted"), deleted.value()], [r#""false""#, rewritten]);
    let [deleted, tombstone] = shape(&mode("rewrite-with-tombstone"), &[no_nut()]);
    assert_eq!([deleted.value(), tombstone.value()], [rewritten, NULL]);
    let [tombstone] = shape(&mode("delete-to-tombstone"), &[no_nut()]);
    assert_eq!(tombstone.value(), NULL);
}

#[test]
fn the_options_that_debezium_3_has_dropped_need_a_version() {
    let options = schemaless(&[&[UNWRAP, "drop.tombstones=false", "delete.handling.mode=rewrite"]]);
    assert_says(&refusal(&options), &["transforms.t0.delete.handling.mode", "Debezium 2"]);
    let of = |version: &str| format!("{options}{}={version}", crate::VERSION_OPTION);
    let [deleted] = shape(&of("3"), &[no_nut()]);
    assert_eq!(deleted.value(), "null");
    let [deleted, tombstone] = shape(&of("2"), &[no_nut()]);
    assert_eq!([deleted.at("__deleted"), tombstone.value()], [r#""true""#, NULL]);
    assert_says(&refusal(&of("4")), &["2 or 3"]);
    // On these values the two agree.
    let [deleted] = shape(&schemaless(&[&[UNWRAP, "delete.handling.mode=none"]]), &[no_nut()]);
    assert_eq!(deleted.value(), "null");
}

#[test]
fn unwrapping_can_add_fields_and_headers_and_choose_the_topic() {
    let options = schemaless(&[&[
        UNWRAP,
        "add.fields=op,table,source.schema,source.db:database",
        "add.headers=op,table",
        "route.by.field=name",
    ]]);
    let [sent] = shape(&options, &[nut()]);
    assert_eq!(
        sent.value(),
        r#"{"id":2,"name":"nut","qty":5,"__op":"c","__table":"item","__source_schema":"public","__database":"app"}"#
    );
    assert_eq!(sent.headers(), [("__op", "c"), ("__table", "item")]);
    assert_eq!(sent.topic(), "nut");
}

#[test]
fn the_regex_router_renames_only_a_topic_that_matches_whole() {
    let routed = |regex| unwrapped(&["RegexRouter", regex, "replacement=cdc.$1"]);
    assert_eq!(routed(r"regex=shop\.public\.(.*)").topic(), "cdc.item");
    assert_eq!(routed(r"regex=public\.(.*)").topic(), "shop.public.item");
}

#[test]
fn the_logical_table_router_keeps_the_tables_keys_apart() {
    let router = |setting| {
        let class = "io.debezium.transforms.ByLogicalTableRouter";
        chain(&[&[class, r"topic.regex=(.*)\.item_\d+", "topic.replacement=$1.item", setting]])
    };
    let events = [delete(&table("item_2", &["id int4 key"]), &["1"])];
    let [deleted, tombstone] = shape(&router("key.enforce.uniqueness=true"), &events);
    let key = concat!(
        r#"{"schema":{"type":"struct","fields":[{"type":"int32","optional":false,"field":"id"},"#,
        r#"{"type":"string","optional":false,"field":"__dbz__physicalTableIdentifier"}],"#,
        r#""optional":false,"name":"shop.public.item.Key"},"#,
        r#""payload":{"id":1,"__dbz__physicalTableIdentifier":"shop.public.item_2"}}"#
    );
    assert_eq!([deleted.key(), tombstone.key()], [key; 2]);
    assert_eq!([deleted.topic(), tombstone.topic()], ["shop.public.item"; 2]);
    assert_eq!(deleted.at("schema/name"), r#""shop.public.item.Envelope""#);
    assert_eq!(deleted.at("schema/fields/0/name"), r#""shop.public.item.Value""#);
    let [plain, _] = shape(&router("key.enforce.uniqueness=false"), &events);
    assert_says(plain.key(), &[r#""payload":{"id":1}}"#]);
}

#[test]
fn a_field_can_be_extracted_or_hoisted() {
    assert_eq!(unwrapped(&["ExtractField$Key", "field=id"]).key(), "2");
    assert_eq!(unwrapped(&["ExtractField$Value", "field=name"]).value(), r#""nut""#);
    assert_eq!(unwrapped(&["HoistField$Key", "field=k"]).key(), r#"{"k":{"id":2}}"#);
    let nested =
        schemaless(&[&["ExtractField$Value", "field.syntax.version=V2", "field=after.qty"]]);
    let [sent] = shape(&nested, &[nut()]);
    assert_eq!(sent.value(), "5");
}

#[test]
fn fields_can_be_inserted() {
    let step = ["InsertField$Key", "static.field=site", "static.value=eu", "topic.field=from"];
    assert_eq!(unwrapped(&step).key(), r#"{"id":2,"from":"shop.public.item","site":"eu"}"#);
    let required = chain(&[&["InsertField$Key", "partition.field=p!"]]);
    assert_says(&rejection(&required, nut()), &["transform t0", "required field p"]);
}

#[test]
fn fields_can_be_dropped_and_renamed() {
    let excluding = unwrapped(&["ReplaceField$Value", "exclude=qty", "renames=name:title"]);
    assert_eq!(excluding.value(), r#"{"id":2,"title":"nut"}"#);
    assert_eq!(unwrapped(&["ReplaceField$Value", "include=qty,id"]).value(), r#"{"id":2,"qty":5}"#);
}

#[test]
fn a_tombstone_passes_the_transforms_of_values() {
    for step in [
        &["ExtractField$Value", "field=op"][..],
        &["InsertField$Value", "topic.field=from"],
        &["ReplaceField$Value", "exclude=source"],
        &["SetSchemaMetadata$Value", "schema.name=a"],
    ] {
        let [_deleted, tombstone] = shape(&chain(&[step]), &[no_nut()]);
        assert_eq!(tombstone.value(), NULL, "{step:?}");
    }
}

#[test]
fn a_schema_can_be_renamed() {
    let step = ["SetSchemaMetadata$Value", "schema.name=shop.Item", "schema.version=3"];
    let [sent] = shape(&chain(&[&[UNWRAP], &step]), &[nut()]);
    assert_eq!([sent.at("schema/name"), sent.at("schema/version")], [r#""shop.Item""#, "3"]);
    assert_eq!(sent.at("payload"), ROW);
}

#[test]
fn the_key_can_be_made_of_the_values_fields() {
    let sent = unwrapped(&["ValueToKey", "fields=qty,name"]);
    assert_eq!([sent.key(), sent.value()], [r#"{"qty":5,"name":"nut"}"#, ROW]);
    let options = chain(&[&[UNWRAP], &["ValueToKey", "fields=name"]]);
    assert_says(&rejection(&options, no_nut()), &["transform t1", "null"]);
}

#[test]
fn headers_can_be_inserted_and_dropped() {
    for literal in ["eu-west", "true", "42", "1.5"] {
        let sent = unwrapped(&["InsertHeader", "header=h", &format!("value.literal={literal}")]);
        assert_eq!(sent.headers(), [("h", literal)]);
    }
    let options =
        chain(&[&[UNWRAP, "add.headers=op,table"], &["DropHeaders", "headers=__op,other"]]);
    let [sent] = shape(&options, &[nut()]);
    assert_eq!(sent.headers(), [("__table", "item")]);
}

#[test]
fn a_filter_drops_what_its_predicate_chooses() {
    let filter = |negate: bool, class: &str, setting: &str| {
        let package = "org.apache.kafka.connect.transforms.predicates";
        schemaless(&[&["Filter", "predicate=p", &format!("negate={negate}")]])
            + &format!("predicates=p\npredicates.p.type={package}.{class}\n{setting}")
    };
    let events = [no_nut(), Event::Heartbeat];
    let [deleted, beat] = shape(&filter(false, "RecordIsTombstone", ""), &events);
    assert_eq!([deleted.at("op"), beat.topic()], [r#""d""#, "__debezium-heartbeat.shop"]);
    let [tombstone] = shape(&filter(true, "RecordIsTombstone", ""), &events);
    assert_eq!(tombstone.value(), NULL);
    for (class, setting) in [
        ("TopicNameMatches", "predicates.p.pattern=shop.*"),
        ("HasHeaderKey", "predicates.p.name=__debezium.context.taskId"),
    ] {
        let [only] = shape(&filter(false, class, setting), &events);
        assert_eq!(only.topic(), beat.topic(), "{class}");
    }
}

#[test]
fn a_transform_that_cant_work_is_refused_by_its_option() {
    for (step, option) in [
        (&["Cast"][..], "transforms.t0.type"),
        (&["ExtractField$Key"], "transforms.t0.field"),
        (&["RegexRouter", "regex=(", "replacement=a"], "transforms.t0.regex"),
        (&["RegexRouter", "regex=a", "replacement=$1"], "transforms.t0.replacement"),
        (&["ReplaceField$Value", "renames=a"], "transforms.t0.renames"),
        (&["InsertField$Value", "offset.field=a"], "transforms.t0.offset.field"),
        (&["InsertHeader", "header=h", "value.literal=[1]"], "transforms.t0.value.literal"),
        (&["Filter", "predicate=unlisted"], "transforms.t0.predicate"),
        (&[UNWRAP, "drop.fields.header.name=a"], "transforms.t0.drop.fields.header.name"),
    ] {
        assert_says(&refusal(&chain(&[step])), &[option]);
    }
}

#[test]
fn a_missing_or_doubled_field_refuses_the_table_at_the_start() {
    for (step, field) in [
        (["ExtractField$Key", "field=nope"], "nope"),
        (["ReplaceField$Value", "renames=before:after"], "after"),
    ] {
        assert_says(&table_refusal(&chain(&[&step]), &item()), &["public.item", field]);
    }
}
