//! The proof that an old schema allows whatever a new one does. What it can't prove is a gap.

use std::collections::BTreeSet;

use serde_json::Value;

use super::Verdict;
use super::bounds::Side;
use super::document::{Document, Node};
use super::keywords::Kind;
use super::shape::{Shape, item_schema, property_schema};
use crate::schemas::violation::field_path;

/// References and choices can multiply the work without end.
const MAX_STEPS: usize = 50_000;
const MAX_DEPTH: usize = 64;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Gap {
    pub(super) path: String,
    pub(super) verdict: Verdict,
    pub(super) reason: String,
}

pub(super) fn gaps(new: &Document<'_>, old: &Document<'_>) -> BTreeSet<Gap> {
    let mut proof = Proof::default();
    let drafts = (new.draft != old.draft).then(|| "their $schema drafts differ".to_owned());
    match drafts.or_else(|| new.obstacle()).or_else(|| old.obstacle()) {
        _ if new.json == old.json => {}
        Some(obstacle) => proof.undecided("$", obstacle),
        None => proof.enter(&Shape::of(new.root()), old.root(), "$"),
    }
    proof.gaps
}

#[derive(Default)]
struct Proof {
    gaps: BTreeSet<Gap>,
    /// What is being proved of the values around this one, as pointers: the new parts, then the old.
    goals: Vec<Vec<String>>,
    steps: usize,
    depth: usize,
}

impl Proof {
    /// Starts on a place in the payload. Payloads are finite, so by induction a goal that comes up
    /// again inside itself holds there.
    fn enter(&mut self, new: &Shape<'_>, old: Node<'_>, path: &str) {
        let pointers = new.parts.iter().map(|part| part.pointer.clone());
        let goal = pointers.chain([old.pointer.clone()]).collect();
        if !self.goals.contains(&goal) {
            self.goals.push(goal);
            self.compare(new, &old, &Kind::ALL, path);
            self.goals.pop();
        }
    }

    fn compare(&mut self, new: &Shape<'_>, old: &Node<'_>, kinds: &[Kind], path: &str) {
        self.steps += 1;
        if self.steps > MAX_STEPS || self.depth > MAX_DEPTH {
            return self.undecided("$", "the schemas are too intricate to compare".to_owned());
        }
        if new.parts.iter().any(|part| part.is_same(old)) {
            return;
        }
        self.depth += 1;
        if let Some(values) = new.listed_values() {
            self.try_values(new, old, values, path);
        } else if let Some(branches) = new.branches() {
            branches.iter().for_each(|branch| self.compare(branch, old, kinds, path));
        } else {
            self.compare_kinds(new, old, kinds, path);
        }
        self.depth -= 1;
    }

    /// Where the values can be listed, the validators give an exact answer.
    fn try_values(&mut self, new: &Shape<'_>, old: &Node<'_>, values: &[Value], path: &str) {
        for value in values.iter().filter(|value| !new.refuses(value)) {
            match old.validator().map(|validator| validator.is_valid(value)) {
                Some(true) => {}
                Some(false) => self.breaking(new.doubt, path, format!("it can now be {value}")),
                None => self.undecided(path, format!("{} can't be used by itself", old.pointer)),
            }
        }
    }

    fn compare_kinds(&mut self, new: &Shape<'_>, old: &Node<'_>, kinds: &[Kind], path: &str) {
        let old_shape = Shape::of(old.clone());
        let admitted = kinds.iter().filter(|kind| new.admits(**kind));
        let (shared, added): (Vec<Kind>, _) = admitted.partition(|kind| old_shape.admits(**kind));
        // One kind that is surely new makes the change breaking.
        if let Some(least_doubt) = added.iter().map(|kind| new.for_kind(*kind).doubt).min() {
            let reason = if *old.json == false {
                "it was not allowed at all".to_owned()
            } else if shared.len() + added.len() == Kind::ALL.len() {
                "it can now be of any type".to_owned()
            } else {
                let names: Vec<_> = added.iter().map(Kind::to_string).collect();
                format!("it can now be {}", names.join(" or "))
            };
            self.breaking(least_doubt, path, reason);
        }
        for kind in shared {
            match kind {
                Kind::Null => self.try_values(new, old, &[Value::Null], path),
                Kind::Boolean => self.try_values(new, old, &[false.into(), true.into()], path),
                _ => {
                    let new = new.for_kind(kind);
                    old_shape.parts.iter().for_each(|part| self.keep_rules(&new, part, kind, path));
                }
            }
        }
    }

    /// Proves the old schema's own keywords, for values of one kind.
    fn keep_rules(&mut self, new: &Shape<'_>, old: &Node<'_>, kind: Kind, path: &str) {
        if new.parts.iter().any(|part| part.is_same(old)) {
            return;
        }
        for keyword in ["enum", "const"].into_iter().filter(|keyword| old.has(keyword)) {
            // Bounds can leave so few values that the list holds them all.
            let bounds = ["maximum", "exclusiveMaximum", "maxLength", "maxItems"];
            let bound = bounds.into_iter().find(|k| new.parts.iter().any(|part| part.has(k)));
            let doubt = new.doubt.or(bound).or((kind == Kind::Object).then_some("properties"));
            let reason = format!("it is no longer limited by {keyword}");
            self.breaking(doubt, path, reason);
        }
        for (limit, is_certain) in Side::of(kind).iter().flat_map(|side| side.loosened(new, old)) {
            match is_certain {
                true => self.breaking(new.doubt, path, format!("{limit} no longer holds")),
                false => self.undecided(path, format!("{limit} is too large to compare exactly")),
            }
        }
        for rule in kind.opaque_rules().filter(|rule| rule.is_in(old)) {
            if !new.parts.iter().any(|part| rule.is_repeated(old, part)) {
                self.undecided(path, format!("{} or what it depends on has changed", rule.keyword));
            }
        }
        for keyword in ["anyOf", "oneOf"] {
            self.keep_choice(new, old, keyword, kind, path);
        }
        if kind == Kind::Object {
            self.keep_properties(new, old, path);
        }
        if let (Kind::Array, Some(items)) = (kind, item_schema(old)) {
            self.enter(&new.inside(item_schema), items, &format!("{path}[*]"));
        }
    }

    fn keep_properties(&mut self, new: &Shape<'_>, old: &Node<'_>, path: &str) {
        let required: BTreeSet<_> = new.parts.iter().flat_map(Node::required).collect();
        for name in old.required().filter(|name| !required.contains(name)) {
            self.breaking(
                new.doubt,
                &field_path(path, name),
                "it is no longer required".to_owned(),
            );
        }
        let listed = new.parts.iter().flat_map(Node::property_names).chain(old.property_names());
        // `None` stands for every name that neither schema lists.
        for name in listed.map(Some).chain([None]).collect::<BTreeSet<_>>() {
            if let Some(schema) = property_schema(old, name) {
                let path = name.map_or_else(|| format!("{path}.*"), |name| field_path(path, name));
                self.enter(&new.inside(|part| property_schema(part, name)), schema, &path);
            }
        }
    }

    fn keep_choice(
        &mut self,
        new: &Shape<'_>,
        old: &Node<'_>,
        keyword: &str,
        kind: Kind,
        path: &str,
    ) {
        let Some(mut branches) = old.children(keyword) else { return };
        if new.parts.iter().any(|part| old.agrees_on(part, &[keyword])) {
            return;
        }
        branches.retain(|branch| Shape::of(branch.clone()).admits(kind));
        match branches.as_slice() {
            [] => self.breaking(new.doubt, path, format!("it can now be {kind}")),
            [only] => self.compare(new, only, &[kind], path),
            // For oneOf, one branch is not enough: all the others would have to fail.
            several => {
                if keyword == "oneOf" || !several.iter().any(|b| self.holds(new, b, kind, path)) {
                    self.undecided(path, format!("{keyword} has changed"));
                }
            }
        }
    }

    /// Tries a proof without keeping its gaps.
    fn holds(&mut self, new: &Shape<'_>, old: &Node<'_>, kind: Kind, path: &str) -> bool {
        let before = std::mem::take(&mut self.gaps);
        self.compare(new, old, &[kind], path);
        std::mem::replace(&mut self.gaps, before).is_empty()
    }

    fn breaking(&mut self, doubt: Option<&str>, path: &str, reason: String) {
        if let Some(keyword) = doubt {
            return self.undecided(path, format!("{reason}, unless {keyword} rules that out"));
        }
        self.gaps.insert(Gap { path: path.to_owned(), verdict: Verdict::Breaking, reason });
    }

    fn undecided(&mut self, path: &str, reason: String) {
        self.gaps.insert(Gap { path: path.to_owned(), verdict: Verdict::Undecided, reason });
    }
}
