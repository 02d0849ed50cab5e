//! "Compatible" is a proof: no payload may pass a new random schema and fail the old one.

use std::collections::BTreeSet;

use anyhow::Result;
use fastrand::Rng;
use postroom::schemas::{self, Schemas};
use serde_json::{Map, Value, json};

use crate::validation::folder;

const SEED: u64 = 1;
const PAIRS: usize = 1000;
const NAMES: [&str; 3] = ["a", "b", "c"];

fn pick<T: Clone>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())].clone()
}

fn value(random: &mut Rng, depth: u32) -> Value {
    match random.u8(..if depth == 0 { 4 } else { 8 }) {
        0 => pick(random, &[json!(null), json!(true), json!(false)]),
        1 | 2 => pick(random, &[json!(-1), json!(0), json!(0.5), json!(1), json!(1.5), json!(2)]),
        3 => pick(random, &["", "a", "b", "ab", "abc"]).into(),
        4 | 5 => (0..random.u8(..4)).map(|_| value(random, depth - 1)).collect(),
        _ => {
            (0..random.u8(..4)).map(|_| (pick(random, &NAMES), value(random, depth - 1))).collect()
        }
    }
}

fn schema(random: &mut Rng, depth: u32) -> Value {
    match random.u8(..12) {
        0 => random.bool().into(),
        _ => (0..random.u8(1..4)).map(|_| keyword(random, depth)).collect::<Map<_, _>>().into(),
    }
}

fn keyword(random: &mut Rng, depth: u32) -> (String, Value) {
    let types = ["null", "boolean", "integer", "number", "string", "array", "object"];
    let limits = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"];
    let lengths = ["minLength", "maxLength", "minItems", "maxItems", "maxProperties"];
    let holders = ["items", "additionalProperties", "not", "unevaluatedProperties", "contains"];
    let (name, value) = match random.u8(..if depth == 0 { 8 } else { 16 }) {
        0 | 1 => ("type", pick(random, &types).into()),
        2 => ("enum", json!([value(random, 1), "ab"])),
        3 => (pick(random, &limits), pick(random, &[0.0, 0.5, 1.0]).into()),
        4 => (pick(random, &lengths), random.u8(..3).into()),
        5 => ("required", json!([pick(random, &NAMES)])),
        6 => ("pattern", pick(random, &["^a", "b$"]).into()),
        7 => ("$ref", "#/$defs/shared".into()),
        8 | 9 => ("properties", json!({pick(random, &NAMES): schema(random, depth - 1)})),
        10 => ("patternProperties", json!({"^a": schema(random, depth - 1)})),
        11 | 12 => (pick(random, &holders), schema(random, depth - 1)),
        _ => (
            pick(random, &["anyOf", "oneOf", "allOf", "prefixItems"]),
            json!([schema(random, depth - 1), schema(random, depth - 1)]),
        ),
    };
    (name.to_owned(), value)
}

/// Adds, replaces or removes one keyword, somewhere.
fn mutate(random: &mut Rng, schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else { return };
    let name = random.choice(keywords.keys().cloned().collect::<Vec<_>>()).unwrap_or_default();
    match (random.u8(..4), name.as_str(), keywords.get_mut(&name)) {
        (0, ..) => drop(keywords.remove(&name)),
        (1 | 2, "items" | "additionalProperties" | "not", Some(inner)) => mutate(random, inner),
        (1 | 2, "anyOf" | "oneOf" | "allOf", Some(list)) => mutate(random, &mut list[0]),
        (1 | 2, "properties", Some(Value::Object(inner))) => {
            inner.values_mut().for_each(|inner| mutate(random, inner));
        }
        _ => keywords.extend([keyword(random, 1)]),
    }
}

#[test]
fn no_payload_contradicts_a_verdict_of_compatible() -> Result<()> {
    let random = &mut Rng::with_seed(SEED);
    let mut files = Vec::new();
    for pair in 0..PAIRS {
        let mut parts = [schema(random, 2), schema(random, 1)];
        for version in 1..=2 {
            let [root, inner] = &parts;
            let json = json!({"allOf": [root], "$defs": {"shared": {"properties": {"a": inner}}}});
            files.push((format!("{pair}/{version}.json"), json.to_string()));
            let part = usize::from(random.u8(..5) == 0);
            mutate(random, &mut parts[part]);
        }
    }
    let folder = folder(files.clone())?;
    let (report, schemas) = (schemas::check(&folder)?, Schemas::load(&folder)?);
    let doubted: BTreeSet<_> = report.findings().iter().map(|found| &found.event_type).collect();
    assert!((PAIRS / 5..PAIRS * 4 / 5).contains(&doubted.len()), "{} doubted", doubted.len());

    let payloads: BTreeSet<_> = (0..600).map(|_| value(random, 2).to_string()).collect();
    for pair in (0..PAIRS).filter(|pair| !doubted.contains(&pair.to_string())) {
        for payload in &payloads {
            let passes = |version| {
                schemas.validate(&pair.to_string(), Some(version), Some(payload.as_bytes())).is_ok()
            };
            let (old, new) = (&files[2 * pair].1, &files[2 * pair + 1].1);
            assert!(!passes(2) || passes(1), "seed {SEED}: {payload} passes {new} but not {old}");
        }
    }
    Ok(())
}
