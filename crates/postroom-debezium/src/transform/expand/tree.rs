//! JSON as Jackson reads it.
//!
//! serde_json checks the text, but can't build this tree: it turns a huge integer into a float, rounds
//! floats its own way, and copies strings that can be shared with the row.

use bytes::Bytes;
use indexmap::IndexMap;

/// Reading, guessing and writing all recurse.
const MAX_DEPTH: usize = 128;

pub(super) enum Node {
    Null,
    Bool(bool),
    Int(i64),
    /// Beyond 64 bits.
    HugeInt,
    Double(f64),
    Text(Bytes),
    Array(Vec<Node>),
    /// A repeated name keeps its first place and its last value.
    Object(IndexMap<Bytes, Node>),
}

impl Node {
    /// `json` must be valid. `None` if it is nested too deeply, or holds half a surrogate pair.
    pub(super) fn parse(json: &Bytes) -> Option<Self> {
        Reader { json, at: 0 }.value(0)
    }

    /// The items of an array must all be of one class.
    pub(super) fn class(&self) -> u8 {
        match self {
            Self::Null => 0,
            Self::Bool(_) => 1,
            Self::Int(number) if i32::try_from(*number).is_ok() => 2,
            Self::Int(_) => 3,
            Self::HugeInt | Self::Double(_) => 4,
            Self::Text(_) => 5,
            Self::Array(_) => 6,
            Self::Object(_) => 7,
        }
    }
}

struct Reader<'a> {
    json: &'a Bytes,
    at: usize,
}

impl Reader<'_> {
    /// Skips to the next value or closing bracket. In valid JSON, separators say nothing new.
    fn peek(&mut self) -> Option<u8> {
        self.at +=
            self.json[self.at..].iter().position(|byte| !matches!(byte, 0..=b' ' | b',' | b':'))?;
        Some(self.json[self.at])
    }

    fn closes(&mut self) -> Option<bool> {
        let closes = matches!(self.peek()?, b']' | b'}');
        self.at += usize::from(closes);
        Some(closes)
    }

    fn value(&mut self, depth: usize) -> Option<Node> {
        Some(match self.peek().filter(|_| depth <= MAX_DEPTH)? {
            b'"' => Node::Text(self.string()?),
            b'[' => {
                self.at += 1;
                let mut items = Vec::new();
                while !self.closes()? {
                    items.push(self.value(depth + 1)?);
                }
                Node::Array(items)
            }
            b'{' => {
                self.at += 1;
                let mut members = IndexMap::new();
                while !self.closes()? {
                    members.insert(self.string()?, self.value(depth + 1)?);
                }
                Node::Object(members)
            }
            _ => self.word()?,
        })
    }

    fn word(&mut self) -> Option<Node> {
        let rest = &self.json[self.at..];
        let length = rest.iter().position(|byte| matches!(byte, 0..=b' ' | b',' | b']' | b'}'))?;
        self.at += length;
        Some(match str::from_utf8(&rest[..length]).ok()? {
            "null" => Node::Null,
            "true" => Node::Bool(true),
            "false" => Node::Bool(false),
            number if number.contains(['.', 'e', 'E']) => Node::Double(number.parse().ok()?),
            number => number.parse().map_or(Node::HugeInt, Node::Int),
        })
    }

    fn string(&mut self) -> Option<Bytes> {
        let start = self.at;
        let mut has_escapes = false;
        self.at += 1;
        loop {
            self.at +=
                self.json.get(self.at..)?.iter().position(|byte| matches!(byte, b'"' | b'\\'))? + 1;
            if self.json[self.at - 1] == b'"' {
                break;
            }
            has_escapes = true;
            self.at += 1;
        }
        if has_escapes {
            serde_json::from_slice::<String>(&self.json[start..self.at]).ok().map(Bytes::from)
        } else {
            Some(self.json.slice(start + 1..self.at - 1))
        }
    }
}
