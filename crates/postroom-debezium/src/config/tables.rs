//! Which tables a connector captures, in what order, and with what replica identity.

use super::{Binlog, Connector, Scope};
use crate::Error;
use crate::envelope::NameFilter;
use crate::error::Result;
use crate::java::{Pattern, split_patterns, to_postgres};

/// An entry of `replica.identity.autoset.values`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum IdentityChoice {
    Default,
    Full,
    Nothing,
    /// The index's name, as the config has it.
    Index(String),
}

#[derive(Clone)]
pub(crate) struct Tables {
    built_in: BuiltIn,
    schemas: NameFilter,
    tables: NameFilter,
    /// `signal.data.collection`, which is captured whatever the filters say.
    signals: Option<(String, String)>,
    in_snapshot: Vec<Pattern>,
    identities: Vec<(Pattern, IdentityChoice)>,
}

/// The server's own tables, which are left out.
#[derive(Clone, Copy)]
enum BuiltIn {
    OfPostgres,
    OfMySql,
    None,
}

const IDENTITIES: &str = "replica.identity.autoset.values";

impl Tables {
    pub(super) fn read(options: &Scope<'_>, has_binlog: bool) -> Result<Self> {
        let identities = options.only_if(!has_binlog).get(IDENTITIES);
        let identities = split_patterns(identities.unwrap_or_default());
        let identities = identities.into_iter().map(read_identity).collect::<Result<_, _>>();
        Ok(Self {
            built_in: match has_binlog {
                false => BuiltIn::OfPostgres,
                true if options.flag("table.ignore.builtin", true)? => BuiltIn::OfMySql,
                true => BuiltIn::None,
            },
            schemas: NameFilter::read(options, if has_binlog { "database" } else { "schema" })?,
            tables: NameFilter::read(options, "table")?,
            signals: super::signals::read_table(options)?,
            in_snapshot: options.patterns("snapshot.include.collection.list")?,
            identities: identities.map_err(|why| options.invalid(IDENTITIES, why))?,
        })
    }

    pub(crate) fn has_schema(&self, schema: &str) -> Result<bool> {
        self.schemas.passes(schema)
    }

    pub(crate) fn captures(&self, schema: &str, table: &str) -> Result<bool> {
        let Self { schemas, tables, signals, in_snapshot, .. } = self;
        let holds_signals = signals.as_ref().is_some_and(|(s, t)| s == schema && t == table);
        let name = format!("{schema}.{table}");
        if self.is_built_in(schema, table)
            || !(holds_signals || schemas.passes(schema)? && tables.passes(&name)?)
        {
            return Ok(false);
        }
        let in_snapshot = Pattern::any_matches(in_snapshot, &name);
        in_snapshot.map(|_| true).map_err(|error| error.within("snapshot.include.collection.list"))
    }

    fn is_built_in(&self, schema: &str, table: &str) -> bool {
        match self.built_in {
            BuiltIn::OfPostgres => {
                schema == "information_schema"
                    || schema.starts_with("pg_")
                    || table == "spatial_ref_sys"
            }
            BuiltIn::OfMySql => ["mysql", "performance_schema", "sys", "information_schema"]
                .iter()
                .any(|name| name.eq_ignore_ascii_case(schema)),
            BuiltIn::None => false,
        }
    }
}

fn read_identity(entry: &str) -> Result<(Pattern, IdentityChoice), String> {
    let form = "each entry must be TABLE:DEFAULT, TABLE:FULL, TABLE:NOTHING or TABLE:INDEX NAME";
    let (tables, choice) = entry.rsplit_once(':').ok_or(form)?;
    let mut words = choice.split_whitespace();
    let kind = words.next().unwrap_or_default().to_ascii_uppercase();
    let choice = match (kind.as_str(), words.next(), words.next()) {
        ("DEFAULT", None, _) => IdentityChoice::Default,
        ("FULL", None, _) => IdentityChoice::Full,
        ("NOTHING", None, _) => IdentityChoice::Nothing,
        ("INDEX", Some(index), None) => IdentityChoice::Index(index.to_owned()),
        _ => return Err(form.to_owned()),
    };
    Ok((Pattern::ignoring_case(tables.trim())?, choice))
}

impl Connector {
    /// Whether the table's rows are sent: it passes the filters, or is the table of signals. System
    /// schemas never pass. Fails if a pattern, even of the snapshot's, can't tell whether it matches.
    pub fn captures(&self, schema: &str, table: &str) -> Result<bool> {
        self.tables.captures(schema, table)
    }

    /// Whether a table of this database or schema may be captured. If a pattern can't tell, it may.
    pub fn may_capture_in(&self, schema: &str) -> bool {
        let tables = &self.tables;
        let holds_signals = tables.signals.as_ref().is_some_and(|(own, _)| own == schema);
        let is_named = |name: &String| {
            name.split('.').next().is_some_and(|it| it.to_lowercase() == schema.to_lowercase())
        };
        let may_be_named = || self.named_tables().is_none_or(|names| names.iter().any(is_named));
        !tables.is_built_in(schema, "")
            && (holds_signals || tables.has_schema(schema) != Ok(false) && may_be_named())
    }

    /// Whether a snapshot's schema changes tell of this table. By default they tell of every table
    /// but the server's own, whatever the filters say.
    pub fn describes(&self, database: &str, table: &str) -> Result<bool> {
        match &self.binlog {
            Some(binlog)
                if binlog.sends_schema_changes && !self.tables.is_built_in(database, table) =>
            {
                match binlog {
                    Binlog { describes_only_captured_tables: true, .. } => {
                        self.captures(database, table)
                    }
                    Binlog { describes_only_captured_databases: true, .. } => {
                        self.tables.has_schema(database)
                    }
                    _ => Ok(true),
                }
            }
            _ => Ok(false),
        }
    }

    /// Whether a captured table is in the snapshot (`snapshot.include.collection.list`).
    pub fn snapshots(&self, schema: &str, table: &str) -> bool {
        let patterns = &self.tables.in_snapshot;
        patterns.is_empty()
            || Pattern::any_matches(patterns, &format!("{schema}.{table}")) == Ok(true)
    }

    /// Sorted by this, and then by schema and name, tables are in the order of Debezium's snapshot:
    /// that of `table.include.list`, and then the table of signals.
    pub fn snapshot_rank(&self, schema: &str, table: &str) -> usize {
        let (patterns, name) = (self.tables.tables.included(), format!("{schema}.{table}"));
        let rank = patterns.iter().position(|pattern| pattern.matches(&name) == Ok(true));
        rank.unwrap_or(patterns.len())
    }

    /// Whether `table.include.list` is set.
    pub fn has_table_list(&self) -> bool {
        !self.tables.tables.included().is_empty()
    }

    /// Each `schema.table` of `table.include.list`, if it holds only literal names. They are as
    /// written, and match in any case.
    pub fn named_tables(&self) -> Option<Vec<String>> {
        let literal = |pattern: &Pattern| {
            let name = pattern.written().replace(r"\.", ".");
            let is_plain = name.chars().all(|c| c.is_alphanumeric() || "._- ".contains(c));
            (is_plain && name.matches('.').count() == 1).then_some(name)
        };
        let names = self.tables.tables.included().iter().map(literal).collect::<Option<_>>();
        names.filter(|_| self.has_table_list())
    }

    /// A regular expression of PostgreSQL's, for `schema || '.' || table ~* regex`, that matches
    /// every captured table and perhaps others. `None` if the include lists give none.
    pub fn table_regex(&self) -> Option<String> {
        let translate = |filter: &NameFilter| {
            let each = filter.included().iter().map(|pattern| to_postgres(pattern.written()));
            Some(each.collect::<Option<Vec<_>>>()?.join("|")).filter(|all| !all.is_empty())
        };
        let mut regex = translate(&self.tables.tables)
            .or_else(|| Some(format!(r"(?:{})\..*", translate(&self.tables.schemas)?)))?;
        if let Some((schema, table)) = &self.tables.signals {
            regex.push('|');
            for c in format!("{schema}.{table}").chars() {
                regex.extend(c.is_ascii_punctuation().then_some('\\').into_iter().chain([c]));
            }
        }
        Some(format!("^(?:{regex})$"))
    }

    /// What `replica.identity.autoset.values` asks for this table, if anything.
    pub fn replica_identity(&self, schema: &str, table: &str) -> Result<Option<IdentityChoice>> {
        let name = format!("{schema}.{table}");
        let mut found = None;
        for (tables, choice) in &self.tables.identities {
            if tables.matches(&name).map_err(|error| error.within(IDENTITIES))?
                && found.replace(choice).is_some()
            {
                return Err(Error::new(format!("two entries of {IDENTITIES} match table {name}"))
                    .with_help("narrow their patterns, so that each table has one"));
            }
        }
        Ok(found.cloned())
    }
}
