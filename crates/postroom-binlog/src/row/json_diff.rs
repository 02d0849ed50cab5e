//! MySQL's partial JSON updates, applied to the old row's document.

use std::borrow::Cow;

use super::json::{Budget, INVALID, MAX_DEPTH, Stored, begin_member};
use crate::Malformed;
use crate::cursor::{Cursor, Parsed, utf8};

const REPLACE: u8 = 0;
const INSERT: u8 = 1;
const REMOVE: u8 = 2;

const DOES_NOT_APPLY: Malformed = Malformed("a JSON diff doesn't fit its document");

/// A document, opened only along the paths that the diffs take.
enum Node<'a> {
    Stored(Stored<'a>),
    /// An array's keys are empty. An object's are in the server's order: by length, then by bytes.
    Opened {
        is_object: bool,
        members: Vec<Member<'a>>,
    },
}

/// A key and its value.
type Member<'a> = (Cow<'a, [u8]>, Node<'a>);

/// One step of a path.
enum Leg<'a> {
    Key(Cow<'a, [u8]>),
    Index(usize),
    /// `[last-N]`.
    FromEnd(usize),
}

pub(super) fn write(old: &[u8], diffs: &[u8], out: &mut Vec<u8>) -> Parsed<()> {
    // A value can be counted both when its container is opened and when it is written.
    let mut budget = Budget(2 * (old.len() + diffs.len() + 1));
    let (mut root, mut diffs) = (Node::Stored(Stored::document(old)), Cursor(diffs));
    while !diffs.is_empty() {
        let (operation, path) = (diffs.u8()?, utf8(diffs.packed_bytes()?)?);
        let value = if operation == REMOVE { &[][..] } else { diffs.packed_bytes()? };
        let legs = parse_path(path).ok_or(Malformed("a JSON diff's path is not valid"))?;
        root.apply(operation, legs, Node::Stored(Stored::document(value)), &mut budget)?;
    }
    root.write(0, &mut budget, out)
}

impl<'a> Node<'a> {
    fn apply(
        &mut self,
        operation: u8,
        mut legs: Vec<Leg<'a>>,
        value: Self,
        budget: &mut Budget,
    ) -> Parsed<()> {
        let Some(last) = legs.pop() else {
            *self = value;
            return if operation == REPLACE { Ok(()) } else { Err(DOES_NOT_APPLY) };
        };
        let mut parent = self;
        for leg in &legs {
            let members = parent.open(leg, budget)?;
            let index = leg.find(members).map_err(|_| DOES_NOT_APPLY)?;
            parent = &mut members[index].1;
        }
        let members = parent.open(&last, budget)?;
        match (operation, last.find(members), last) {
            (REPLACE, Ok(index), _) => members[index].1 = value,
            (REMOVE, Ok(index), _) => drop(members.remove(index)),
            (INSERT, Err(index), Leg::Key(key)) => members.insert(index, (key, value)),
            (INSERT, Ok(index) | Err(index), Leg::Index(_) | Leg::FromEnd(_)) => {
                members.insert(index, (Cow::default(), value));
            }
            _ => return Err(DOES_NOT_APPLY),
        }
        Ok(())
    }

    /// The members, if this is the kind of container that `leg` needs.
    fn open(&mut self, leg: &Leg<'_>, budget: &mut Budget) -> Parsed<&mut Vec<Member<'a>>> {
        if let Self::Stored(stored) = self {
            let container = stored.container()?.ok_or(DOES_NOT_APPLY)?;
            budget.spend(container.count)?;
            let member = |index| {
                let key = if container.is_object { container.key(index, budget)? } else { &[] };
                Ok((key.into(), Self::Stored(container.value(index)?)))
            };
            let members = (0..container.count).map(member).collect::<Parsed<_>>()?;
            *self = Self::Opened { is_object: container.is_object, members };
        }
        match self {
            Self::Opened { is_object, members } if *is_object == matches!(leg, Leg::Key(_)) => {
                Ok(members)
            }
            _ => Err(DOES_NOT_APPLY),
        }
    }

    fn write(&self, depth: usize, budget: &mut Budget, out: &mut Vec<u8>) -> Parsed<()> {
        match self {
            _ if depth > MAX_DEPTH => Err(INVALID),
            Self::Stored(stored) => stored.write(depth, budget, out),
            Self::Opened { is_object, members } => {
                out.push(if *is_object { b'{' } else { b'[' });
                for (index, (key, value)) in members.iter().enumerate() {
                    begin_member(index, is_object.then_some(key), out);
                    value.write(depth + 1, budget, out)?;
                }
                out.push(if *is_object { b'}' } else { b']' });
                Ok(())
            }
        }
    }
}

impl Leg<'_> {
    /// The member's index, or else where a new one would go.
    fn find(&self, members: &[Member<'_>]) -> Result<usize, usize> {
        match self {
            Self::Key(key) => {
                members.binary_search_by(|(own, _)| (own.len(), own).cmp(&(key.len(), key)))
            }
            Self::Index(index) if *index < members.len() => Ok(*index),
            Self::Index(_) => Err(members.len()),
            Self::FromEnd(back) => members.len().checked_sub(back.saturating_add(1)).ok_or(0),
        }
    }
}

/// The server writes paths without spaces or wildcards: `$.a."b c"[2][last-1]`.
fn parse_path(path: &str) -> Option<Vec<Leg<'_>>> {
    let (mut rest, mut legs) = (path.strip_prefix('$')?, Vec::new());
    while !rest.is_empty() && legs.len() < MAX_DEPTH {
        let (leg, after) = match rest.split_at_checked(1)? {
            ("[", rest) => {
                let (index, after) = rest.split_once(']')?;
                let leg = match index.strip_prefix("last") {
                    Some("") => Leg::FromEnd(0),
                    Some(back) => Leg::FromEnd(back.strip_prefix('-')?.parse().ok()?),
                    None => Leg::Index(index.parse().ok()?),
                };
                (leg, after)
            }
            (".", quoted) if quoted.starts_with('"') => {
                let mut strings = serde_json::Deserializer::from_str(quoted).into_iter::<String>();
                let key = strings.next()?.ok()?;
                (Leg::Key(key.into_bytes().into()), quoted.get(strings.byte_offset()..)?)
            }
            (".", rest) => {
                let (key, after) = rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len()));
                (Leg::Key(key.as_bytes().into()), after)
            }
            _ => return None,
        };
        legs.push(leg);
        rest = after;
    }
    rest.is_empty().then_some(legs)
}
