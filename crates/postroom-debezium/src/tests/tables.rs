//! What a config says about tables, to the reader.

use postroom_model::Value;

use super::fixture::{assert_says, connector, item, refusal};
use crate::IdentityChoice;

#[test]
fn a_snapshot_follows_the_include_list() {
    let listed = connector("table.include.list=public.z,public.*\nsignal.data.collection=a.a");
    let ranks = [("public", "z"), ("public", "a"), ("a", "a")];
    assert_eq!(ranks.map(|(schema, table)| listed.snapshot_rank(schema, table)), [0, 1, 2]);
    assert_eq!(connector("table.exclude.list=public.a").snapshot_rank("public", "z"), 0);
}

#[test]
fn a_list_of_literal_names_gives_them() {
    let named = connector(r"table.include.list=public.a, s\.b_2").named_tables();
    assert_eq!(named.unwrap(), ["public.a", "s.b_2"]);
    for options in ["table.include.list=public.a,public.b.*", "table.exclude.list=public.a", ""] {
        assert_eq!(connector(options).named_tables(), None, "{options}");
        assert_eq!(connector(options).has_table_list(), options.contains("include"));
    }
}

#[test]
fn the_include_lists_become_a_regex_for_postgres() {
    for (options, regex) in [
        (r"table.include.list=public.a,t_\d+\.b", Some(r"^(?:public.a|t_[0-9]+\.b)$")),
        ("table.include.list=s.a\nsignal.data.collection=s.b", Some(r"^(?:s.a|s\.b)$")),
        ("table.include.list=(?!x).*\nschema.include.list=a,b", Some(r"^(?:(?:a|b)\..*)$")),
        ("table.include.list=s.a,(?!x).*", None),
        ("schema.exclude.list=a", None),
    ] {
        assert_eq!(connector(options).table_regex().as_deref(), regex, "{options}");
    }
}

#[test]
fn each_table_has_at_most_one_replica_identity() {
    let connector =
        connector("replica.identity.autoset.values=s.a.*:full, s.b:INDEX by_code,.*x:NOTHING");
    let identity = |table| connector.replica_identity("s", table);
    assert_eq!(identity("a1"), Ok(Some(IdentityChoice::Full)));
    assert_eq!(identity("b"), Ok(Some(IdentityChoice::Index("by_code".to_owned()))));
    assert_eq!(identity("c"), Ok(None));
    assert_says(&identity("ax").unwrap_err().message, &["two entries", "s.ax"]);
    assert_says(&refusal("replica.identity.autoset.values=s.a:INDEX"), &["TABLE:INDEX NAME"]);
}

#[test]
fn only_the_chosen_missing_values_are_reselected() {
    let class = "io.debezium.processors.reselect.ReselectColumnsPostProcessor";
    let values = [Value::UnchangedToast, Value::Null, Value::Text("1".into())];
    let asked = |options: &str, column| {
        let connector = connector(&format!("post.processors=r\n{options}"));
        assert!(connector.has_reselect() && connector.warnings.is_empty());
        values.each_ref().map(|value| connector.reselects(&item(), column, value))
    };
    assert_eq!(asked(&format!("r.type={class}"), 2), [true, true, false]);
    let narrow = format!(
        "post.processors.r.type={class}
         post.processors.r.reselect.null.values=false
         post.processors.r.reselect.columns.include.list=public.item:name"
    );
    assert_eq!(asked(&narrow, 1), [true, false, false]);
    assert_eq!(asked(&narrow, 2), [false; 3]);
    assert!(!connector("").has_reselect());
    assert_says(&refusal("post.processors=r\nr.type=com.example.Mine"), &["com.example.Mine"]);
}
