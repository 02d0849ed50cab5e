//! What a statement says, before it meets any definition.

use postroom_model::mysql::{
    ColumnDefault, ColumnDefinition, ForeignKey, Index, IndexKind, KeyPart, Period,
};

use crate::{Change, NotUnderstood, Result, TableName, is_same_name};

pub(crate) enum Statement {
    Nothing,
    /// It may concern any table.
    Unknown(NotUnderstood),
    /// It concerns these tables.
    Unclear(Vec<TableName>, NotUnderstood),
    CreateDatabase {
        name: String,
        existing: Existing,
        charset: Result<Option<CharsetOption>>,
    },
    AlterDatabase {
        name: String,
        charset: Result<Option<CharsetOption>>,
    },
    DropDatabase(String),
    CreateTable {
        table: TableName,
        existing: Existing,
        body: Result<Body>,
    },
    AlterTable {
        table: TableName,
        if_exists: bool,
        alteration: Box<Alteration>,
    },
    Rename {
        pairs: Vec<(TableName, TableName)>,
        if_exists: bool,
    },
    Drop {
        tables: Vec<TableName>,
        if_exists: bool,
        only_sequences: bool,
    },
    Truncate(TableName),
    CreateView(TableName),
    Write(Vec<TableName>),
}

impl Statement {
    /// Gives up on the tables whose definitions it would change.
    pub(crate) fn into_unclear(self, reason: NotUnderstood) -> Self {
        let tables = match self {
            Self::AlterTable { table, alteration, .. } => {
                let partner = alteration.partner.map(|partner| partner.table().clone());
                [table].into_iter().chain(alteration.new_name).chain(partner).collect()
            }
            Self::Rename { pairs, .. } => pairs.into_iter().flat_map(<[_; 2]>::from).collect(),
            Self::CreateTable { table, .. } | Self::Truncate(table) => vec![table],
            other => return other,
        };
        Self::Unclear(tables, reason)
    }

    pub(crate) fn database(&self) -> Option<&str> {
        let table = match self {
            Self::Nothing | Self::Unknown(_) => return None,
            Self::CreateDatabase { name, .. }
            | Self::AlterDatabase { name, .. }
            | Self::DropDatabase(name) => return Some(name),
            Self::CreateTable { table, .. }
            | Self::AlterTable { table, .. }
            | Self::Truncate(table)
            | Self::CreateView(table) => table,
            Self::Rename { pairs, .. } => &pairs.first()?.0,
            Self::Unclear(tables, _) | Self::Drop { tables, .. } | Self::Write(tables) => {
                tables.first()?
            }
        };
        Some(&table.database)
    }
}

/// What `CREATE` does about a name that is taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Existing {
    Refuse,
    Keep,
    Replace,
}

pub(crate) enum Body {
    Like(TableName),
    /// As additions to a table of no columns.
    Elements(Box<Alteration>),
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum CharsetOption {
    Named(String),
    /// `DEFAULT`: the database's, or for a database the server's.
    Inherited,
}

/// Clauses by kind, each kind in the statement's order. That is how a server applies them.
#[derive(Default, PartialEq)]
pub(crate) struct Alteration {
    pub(crate) drops: Vec<DropClause>,
    pub(crate) columns: Vec<ColumnClause>,
    pub(crate) column_edits: Vec<ColumnEdit>,
    pub(crate) keys: Vec<KeyClause>,
    pub(crate) index_renames: Vec<IndexRename>,
    pub(crate) checks: Vec<String>,
    pub(crate) periods: Vec<Period>,
    pub(crate) charset: Option<CharsetOption>,
    pub(crate) convert_to: Option<CharsetOption>,
    pub(crate) engine: Option<String>,
    pub(crate) comment: Option<String>,
    pub(crate) is_system_versioned: Option<bool>,
    pub(crate) is_sequence: Option<bool>,
    pub(crate) is_partitioned: Option<bool>,
    /// `ALTER IGNORE`, which drops duplicates and cuts values to fit.
    pub(crate) ignores_errors: bool,
    /// `ALGORITHM=COPY` or `FORCE`.
    pub(crate) rebuilds: bool,
    pub(crate) new_name: Option<TableName>,
    pub(crate) row_changes: Vec<Change>,
    pub(crate) partner: Option<Partner>,
}

impl Alteration {
    pub(crate) fn drops(&self, kind: Droppable, name: &str) -> bool {
        self.drops.iter().any(|drop| drop.kind == kind && is_same_name(&drop.name, name))
    }

    pub(crate) fn only_drops_constraints(&self) -> bool {
        let is_constraint = |drop: &&DropClause| drop.kind == Droppable::Constraint;
        let drops = self.drops.iter().filter(is_constraint).cloned().collect();
        *self == Self { drops, ..Self::default() }
    }

    pub(crate) fn only_renames(&self) -> bool {
        *self == Self { new_name: self.new_name.clone(), ..Self::default() }
    }
}

/// The table that trades rows with a partition.
#[derive(PartialEq)]
pub(crate) enum Partner {
    Exchanged(TableName),
    SplitOff(TableName),
    Absorbed(TableName),
}

impl Partner {
    pub(crate) fn table(&self) -> &TableName {
        let (Self::Exchanged(table) | Self::SplitOff(table) | Self::Absorbed(table)) = self;
        table
    }
}

#[derive(Clone, PartialEq)]
pub(crate) struct DropClause {
    pub(crate) kind: Droppable,
    pub(crate) name: String,
    pub(crate) if_exists: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Droppable {
    Column,
    Index,
    ForeignKey,
    Check,
    /// A check, a foreign key or a unique key.
    Constraint,
    Period,
}

/// `ADD`, `CHANGE` or `MODIFY`.
#[derive(Default, PartialEq)]
pub(crate) struct ColumnClause {
    /// The column that it replaces.
    pub(crate) old_name: Option<String>,
    /// `IF EXISTS` or `IF NOT EXISTS`.
    pub(crate) is_conditional: bool,
    /// With no character set unless the clause implies one, and no labels.
    pub(crate) column: ColumnDefinition,
    pub(crate) labels: Vec<Label>,
    pub(crate) says_null: bool,
    pub(crate) position: Option<Position>,
}

#[derive(PartialEq)]
pub(crate) enum Label {
    Text(String),
    /// In the column's character set.
    Bytes(Vec<u8>),
}

#[derive(PartialEq)]
pub(crate) enum Position {
    First,
    After(String),
}

/// `ALTER COLUMN` or `RENAME COLUMN`.
#[derive(PartialEq)]
pub(crate) struct ColumnEdit {
    pub(crate) name: String,
    pub(crate) if_exists: bool,
    pub(crate) edit: Edit,
}

#[derive(PartialEq)]
pub(crate) enum Edit {
    Rename(String),
    Default(Option<ColumnDefault>),
    IsInvisible(bool),
}

#[derive(Default, PartialEq)]
pub(crate) struct KeyClause {
    /// A name is empty if the server chooses it, here and in the foreign key.
    pub(crate) index: Index,
    /// The key for which the server makes this index, unless another serves.
    pub(crate) foreign_key: Option<ForeignKey>,
    pub(crate) if_not_exists: bool,
    pub(crate) uses_hash: bool,
}

impl KeyClause {
    pub(crate) fn on_columns(kind: IndexKind, columns: &[String]) -> Self {
        let part = |name: &String| KeyPart { column: Some(name.clone()), ..KeyPart::default() };
        let index = Index { kind, parts: columns.iter().map(part).collect(), ..Index::default() };
        Self { index, ..Self::default() }
    }
}

#[derive(PartialEq)]
pub(crate) struct IndexRename {
    pub(crate) from: String,
    pub(crate) to: String,
    pub(crate) if_exists: bool,
}
