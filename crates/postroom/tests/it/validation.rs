//! Loading schemas, and holding events to them.

use std::fs;

use anyhow::Result;
use postroom::schemas::Schemas;
use postroom::{Error, Outbox};
use serde_json::json;
use tempfile::TempDir;

use crate::database::{Db, paid};

const ORDER: &str = r##"{
    "type": "object",
    "required": ["total"],
    "additionalProperties": false,
    "properties": {
        "total": {"type": "integer", "minimum": 0},
        "items": {"items": {"$ref": "#/$defs/item"}},
        "0": {"properties": {"a/b": {"enum": ["x"]}}}
    },
    "$defs": {"item": {"properties": {"name": {"maxLength": 4}}}}
}"##;

pub(crate) fn folder(
    files: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<[u8]>)>,
) -> Result<TempDir> {
    let folder = tempfile::tempdir()?;
    for (name, contents) in files {
        let file = folder.path().join(name.as_ref());
        fs::create_dir_all(file.parent().unwrap())?;
        fs::write(file, contents)?;
    }
    Ok(folder)
}

fn schemas() -> Result<Schemas> {
    let from_windows = format!("\u{feff}{}", ORDER.replace('\n', "\r\n"));
    let files = [
        ("order.paid/2.json", from_windows.as_str()),
        ("order.paid/10.json", r#"{"type": "null"}"#),
        ("order.paid/.2.json", "an editor's"),
        ("README.md", "not a schema"),
    ];
    Ok(Schemas::load(folder(files)?)?)
}

#[test]
fn a_violation_names_the_field_and_the_rule_but_no_value() -> Result<()> {
    let schemas = schemas()?;
    for (payload, path, rule) in [
        (json!("secret"), "$", "type"),
        (json!({}), "$.total", "required"),
        (json!({"total": -1}), "$.total", "minimum"),
        (json!({"total": 1, "tip": "secret"}), "$.tip", "additionalProperties"),
        (json!({"total": 1, "items": [{}, {"name": "secret"}]}), "$.items[1].name", "maxLength"),
        (json!({"total": 1, "0": {"a/b": "secret"}}), r#"$["0"]["a/b"]"#, "enum"),
    ] {
        let payload = payload.to_string();
        let violation =
            schemas.validate("order.paid", Some(2), Some(payload.as_bytes())).unwrap_err();
        let text = violation.to_string();
        assert_eq!(violation.path(), Some(path));
        assert!(text.contains(path) && text.contains(rule) && !text.contains("secret"), "{text}");
    }
    Ok(())
}

#[test]
fn events_without_a_schema_or_without_json_are_refused() -> Result<()> {
    let (schemas, good) = (schemas()?, Some(br#"{"total": 1}"#.as_slice()));
    assert_eq!(schemas.validate("order.paid", None, good), Ok(()));
    assert_eq!(schemas.validate("order.paid", Some(10), None), Ok(()));
    let deep = "[".repeat(100_000);
    for (event_type, version, payload, says) in [
        ("order.payed", None, good, "has no schema"),
        ("order.paid", Some(3), good, "versions are [2, 10]"),
        ("order.paid", None, None, "(version 2) breaks its schema at $"),
        ("order.paid", None, Some(b"\xff"), "not JSON"),
        ("order.paid", None, Some(deep.as_bytes()), "not JSON"),
    ] {
        let text = schemas.validate(event_type, version, payload).unwrap_err().to_string();
        assert!(text.contains(says), "{text}");
    }
    let lenient = schemas.allow_unknown_types();
    assert_eq!(lenient.validate("order.payed", None, good), Ok(()));
    assert!(lenient.validate("order.paid", Some(3), good).is_err());
    Ok(())
}

#[test]
fn a_folder_that_would_validate_less_than_it_seems_to_is_refused() -> Result<()> {
    let other = folder([("other.json", "{}")])?;
    let outside = json!({"$ref": format!("file://{}/other.json", other.path().display())});
    for (name, contents, says) in [
        ("README.md", "", "no schema is here"),
        ("order.paid.json", "{}", "TYPE/VERSION.json"),
        ("order.paid/v1.json", "{}", "TYPE/VERSION.json"),
        ("order.paid/01.json", "{}", "TYPE/VERSION.json"),
        ("order.paid/1.json", "{", "1.json: not JSON"),
        ("order.paid/1.json", r#"{"type": "text"}"#, "at #/type"),
        ("order.paid/1.json", r##"{"$ref": "#/$defs/none"}"##, "self-contained"),
        ("order.paid/1.json", &outside.to_string(), "self-contained"),
    ] {
        let text = Schemas::load(folder([(name, contents)])?).unwrap_err().to_string();
        assert!(text.contains(says), "{text}");
    }
    assert!(Schemas::load(other.path().join("missing")).is_err());
    Ok(())
}

#[tokio::test]
async fn a_bad_event_fails_at_enqueue() -> Result<()> {
    let db = Db::<sqlx::Sqlite>::new().await?;
    let outbox = Outbox::new().schemas(schemas()?);
    let good = paid("1").with_json(&json!({"total": 1}))?;
    let mut tx = db.begin().await?;
    for bad in [paid("2").with_json(&json!({"total": "1"}))?, paid("2").with_bytes("{}")] {
        let outcome = outbox.enqueue_all(&mut tx, [&good, &bad]).await;
        assert!(matches!(outcome, Err(Error::Schema(v)) if v.path() == Some("$.total")));
    }
    outbox.enqueue(&mut tx, &good).await?;
    tx.commit().await?;
    assert_eq!(db.enqueued().await?, [good]);
    Ok(())
}
