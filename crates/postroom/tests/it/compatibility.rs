//! What the check of versions says about the usual changes.

use anyhow::Result;
use postroom::schemas::{self, Report, Verdict};
use serde_json::{Value, json};

use crate::validation::folder;

const DRAFT_7: &str = "http://json-schema.org/draft-07/schema#";

fn check(versions: &[&Value]) -> Result<Report> {
    let files = (1..).zip(versions).map(|(n, json)| (format!("paid/{n}.json"), json.to_string()));
    Ok(schemas::check(folder(files)?)?)
}

fn object(properties: Value) -> Value {
    json!({"type": "object", "properties": properties})
}

fn closed(properties: Value) -> Value {
    json!({"type": "object", "properties": properties, "additionalProperties": false})
}

fn tree(leaf: Value) -> Value {
    let node = object(json!({"leaf": leaf, "more": {"items": {"$ref": "#/$defs/node"}}}));
    json!({"$ref": "#/$defs/node", "$defs": {"node": node}})
}

fn nullable(schema: Value) -> Value {
    json!({"anyOf": [schema, {"type": "null"}]})
}

#[test]
fn narrowing_is_compatible_and_widening_is_breaking() -> Result<()> {
    let (text, any) = (json!({"type": "string"}), json!({}));
    let id = json!({"type": "string", "pattern": "^o-"});
    for (wide, narrow, path) in [
        (object(json!({"id": id})), object(json!({"id": id, "note": text})), "$.note"),
        (json!({"required": []}), json!({"required": ["total"]}), "$.total"),
        (closed(json!({"a": any, "b": any})), closed(json!({"a": any})), "$.b"),
        (object(json!({"a": any})), closed(json!({"a": any})), "$.*"),
        (json!({"type": "number"}), json!({"type": "integer"}), "$"),
        (json!({"type": ["string", "null"]}), text.clone(), "$"),
        (json!({"enum": ["a", "b"]}), json!({"const": "a"}), "$"),
        (text.clone(), json!({"enum": ["a", "b"]}), "$"),
        (json!({"minimum": 0}), json!({"exclusiveMinimum": 0}), "$"),
        (json!({"maximum": 10}), json!({"maximum": 9.5}), "$"),
        (json!({"maxLength": 9}), json!({"maxLength": 8}), "$"),
        (json!({"minItems": 0}), json!({"minItems": 1}), "$"),
        (json!({"items": any}), json!({"items": text}), "$[*]"),
        (tree(json!({"type": "number"})), tree(json!({"type": "integer"})), "$.leaf"),
        (nullable(object(json!({}))), nullable(object(json!({"a": text}))), "$.a"),
        (json!({"allOf": [text]}), json!({"allOf": [text, {"minLength": 1}]}), "$"),
    ] {
        let report = check(&[&wide, &narrow])?;
        assert_eq!(report.verdict(), Verdict::Compatible, "{wide} to {narrow}: {report}");
        let report = check(&[&narrow, &wide])?;
        assert_eq!(report.verdict(), Verdict::Breaking, "{narrow} to {wide}: {report}");
        assert_eq!(report.findings()[0].path, path);
    }
    Ok(())
}

#[test]
fn respelling_is_compatible() -> Result<()> {
    for (a, b) in [
        (json!({"title": "Paid", "minLength": 0}), json!({"description": "An order was paid."})),
        (
            json!({"type": "integer", "minimum": 1}),
            json!({"type": "integer", "exclusiveMinimum": 0}),
        ),
        (json!({"type": "boolean"}), json!({"enum": [true, false]})),
        (json!({"type": ["string", "null"]}), nullable(json!({"type": "string"}))),
        (json!({"$ref": "#/$defs/a", "$defs": {"a": {"maximum": 1}}}), json!({"maximum": 1.0})),
    ] {
        for report in [check(&[&a, &b])?, check(&[&b, &a])?] {
            assert_eq!(report.verdict(), Verdict::Compatible, "{a} and {b}: {report}");
        }
    }
    Ok(())
}

#[test]
fn what_can_not_be_proved_is_undecided() -> Result<()> {
    let not = |target| json!({"not": {"$ref": "#/$defs/a"}, "$defs": {"a": {"const": target}}});
    let anchor = |limit| json!({"$ref": "#a", "$defs": {"a": {"$anchor": "a", "maximum": limit}}});
    let integer = |maximum: u64| json!({"type": "integer", "maximum": maximum});
    for (old, new) in [
        (json!({"pattern": "^a"}), json!({"pattern": "^ab"})),
        (json!({"maxLength": 3}), json!({"pattern": "^a$"})),
        (json!({"enum": [0, 1]}), json!({"type": "integer", "minimum": 0, "maximum": 1})),
        (json!({"required": ["a"]}), json!({"not": {"not": {"required": ["a"]}}})),
        (json!({"$schema": DRAFT_7, "maximum": 1}), json!({"maximum": 1})),
        (integer(1 << 60), integer((1 << 60) + 1)),
        (not("x"), not("y")),
        (anchor(1), anchor(2)),
    ] {
        let report = check(&[&old, &new])?;
        assert_eq!(report.verdict(), Verdict::Undecided, "{old} to {new}: {report}");
    }
    Ok(())
}

#[test]
fn draft_7_ignores_what_stands_beside_a_reference() -> Result<()> {
    let old = json!({"$schema": DRAFT_7, "maximum": 1});
    let new = json!({
        "$schema": DRAFT_7, "$ref": "#/definitions/a", "maximum": 1, "definitions": {"a": {}}
    });
    assert_eq!(check(&[&old, &new])?.verdict(), Verdict::Breaking);
    Ok(())
}

#[test]
fn every_earlier_version_is_compared() -> Result<()> {
    let [first, second] = [5, 9].map(|limit| object(json!({"total": {"maximum": limit}})));
    assert_eq!(
        check(&[&first, &second, &second])?.to_string(),
        "paid version 2, for readers of 1: breaking at $.total: maximum 5 no longer holds\n\
         paid version 3, for readers of 1: breaking at $.total: maximum 5 no longer holds\n\
         1 event type, 3 pairs of versions: breaking"
    );
    assert_eq!(check(&[&first])?.to_string(), "1 event type, 0 pairs of versions: compatible");
    Ok(())
}
