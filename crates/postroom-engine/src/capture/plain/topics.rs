//! Each table's topic.

use std::collections::HashSet;

use sha2::{Digest, Sha256};

use crate::capture::selection::name_of;
use crate::spec::Template;
use crate::{Error, Result};

const DEFAULT_TOPIC: &str = "{schema}.{table}";

pub(in crate::capture) struct Topics {
    /// `None` where a schema is a database.
    database: Option<String>,
    template: Template,
    apart: HashSet<String>,
}

fn legal(character: char) -> char {
    if character.is_ascii_alphanumeric() || "._-".contains(character) { character } else { '_' }
}

/// Of two tables' names, as the ledger has them.
pub(in crate::capture) fn have_one_topic(one: &str, other: &str) -> bool {
    let spelt = |name| str::chars(name).filter(|character| *character != '"').map(legal);
    spelt(one).eq(spelt(other))
}

impl Topics {
    pub(super) fn new(database: Option<&str>, template: Option<&Template>) -> Result<Self> {
        let template = template.cloned().map_or_else(|| DEFAULT_TOPIC.parse(), Ok)?;
        let topics =
            Self { database: database.map(str::to_owned), template, apart: HashSet::new() };
        topics.of("", "").map(|_| topics)
    }

    pub(in crate::capture) fn set_apart(&mut self, name: &str) {
        self.apart.insert(name.to_owned());
    }

    pub(in crate::capture) fn of(&self, schema: &str, table: &str) -> Result<String> {
        let name = name_of(schema, table);
        self.template.fill(|placeholder| {
            let text = match placeholder {
                "database" => self.database.as_deref().unwrap_or(schema).to_owned(),
                "schema" => schema.to_owned(),
                "table" if self.apart.contains(&name) => {
                    format!("{table}_{}", hex::encode(&Sha256::digest(&name)[..4]))
                }
                "table" => table.to_owned(),
                _ => {
                    return Err(Error::config(format!(
                        "a capture's topic can't have {{{placeholder}}}"
                    ))
                    .with_fix("use {database}, {schema} and {table}"));
                }
            };
            Ok(text.chars().map(legal).collect::<String>())
        })
    }
}
