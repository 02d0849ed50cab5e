//! The columns that say whether a row has been sent.

use postroom::Dialect;
use postroom_model::Value;

use super::catalog::{Column, Kind, Table};
use super::roles::{Mapping, Role};
use crate::{Error, Result};

const DEFAULT_SENT_STATUS: &str = "SENT";

#[derive(Debug, Clone)]
pub(crate) struct Marker {
    pub(crate) column: Column,
    style: Style,
}

#[derive(Debug, Clone)]
enum Style {
    /// False or NULL means unsent.
    Flag,
    /// NULL means unsent.
    Time,
    /// Either value is `None` if only the user can tell it.
    Status { unsent: Option<String>, sent: Option<String> },
}

impl Marker {
    pub(super) fn recognise(table: &Table, mapping: &Mapping) -> Result<Vec<Self>> {
        let marker = |column: &Column, style| Self { column: column.clone(), style };
        let flag = mapping.find(Role::SentFlag, table)?.map(|c| marker(c, Style::Flag));
        let time = mapping.find(Role::SentAt, table)?.map(|c| marker(c, Style::Time));
        let status = mapping.find(Role::Status, table)?.map(|column| {
            let takes_default = column.kind != Kind::Integer
                && column.allowed.as_ref().is_none_or(|allowed| allowed.contains("'SENT'"));
            let sent = takes_default.then(|| DEFAULT_SENT_STATUS.to_owned());
            let unsent = column.default.as_deref().and_then(constant);
            let style = Style::Status {
                unsent: mapping.unsent_status.clone().or(unsent),
                sent: mapping.sent_status.clone().or(sent),
            };
            marker(column, style)
        });
        let was_configured = mapping.names(Role::Status)
            || mapping.sent_status.is_some()
            || mapping.unsent_status.is_some();
        if status.is_none() && (mapping.sent_status.is_some() || mapping.unsent_status.is_some()) {
            return Err(Error::failed("a status value was given, but it has no status column")
                .with_help("name the column with --column status=NAME"));
        }
        // A status that can't be made sense of is left alone where another marker will do.
        let has_other = flag.is_some() || time.is_some();
        let status = status.filter(|status| was_configured || !has_other || status.check().is_ok());
        Ok([flag, status, time].into_iter().flatten().collect())
    }

    /// A nullable time, as `init` adds to a table that has no marker.
    pub(crate) fn time(name: &str) -> Self {
        let column = Column { name: name.to_owned(), nullable: true, ..Column::default() };
        Self { column, style: Style::Time }
    }

    /// Whether enough is known to use it.
    pub(crate) fn check(&self) -> Result<()> {
        let name = &self.column.name;
        let other_way = "or pass `--column status=` if it says nothing about sending";
        match &self.style {
            Style::Status { unsent: None, .. } => Err(Error::failed(format!(
                "column \"{name}\" has no default, so it is unclear which status means unsent"
            ))
            .with_help(format!("pass --unsent-status VALUE, {other_way}"))),
            Style::Status { sent: None, .. } => {
                let allowed = self.column.allowed.as_deref().unwrap_or("integers");
                Err(Error::failed(format!(
                    "column \"{name}\" doesn't take the status {DEFAULT_SENT_STATUS}, only {allowed}"
                ))
                .with_help(format!("pass --sent-status VALUE, {other_way}")))
            }
            Style::Status { unsent: Some(unsent), sent: Some(sent) } if unsent == sent => {
                Err(Error::failed(format!("status {sent:?} would mean both sent and unsent"))
                    .with_help("pass another --sent-status or --unsent-status"))
            }
            _ => Ok(()),
        }
    }

    /// The condition for an unsent row, spelt as a partial index would most likely have it.
    pub(crate) fn unsent_sql(&self, dialect: Dialect) -> String {
        let column = dialect.identifier(&self.column.name);
        let condition = match (&self.style, dialect, self.column.kind) {
            (Style::Time, ..) => return format!("{column} IS NULL"),
            (Style::Flag, Dialect::Sqlite, _) => return format!("{} = 0", self.sqlite_term()),
            (Style::Status { unsent, .. }, ..) => {
                let unsent = dialect.literal(unsent.as_deref().unwrap_or_default());
                if dialect == Dialect::Sqlite {
                    return format!("{} = {unsent}", self.sqlite_term());
                }
                format!("{column} = {unsent}")
            }
            (Style::Flag, _, Kind::Boolean) => format!("NOT {column}"),
            (Style::Flag, Dialect::MySql, _) => format!("{column} = 0"),
            (Style::Flag, ..) => format!("{column} = '0'"),
        };
        if self.column.nullable { format!("({condition} OR {column} IS NULL)") } else { condition }
    }

    /// The condition for a sent row. A status that is neither sent nor unsent doesn't meet it.
    pub(crate) fn sent_sql(&self, dialect: Dialect) -> String {
        let is_not_unsent = format!("NOT ({})", self.unsent_sql(dialect));
        match self.strange_sql(dialect) {
            Some(is_strange) => format!("({is_not_unsent} AND NOT ({is_strange}))"),
            None => format!("({is_not_unsent})"),
        }
    }

    pub(crate) fn is_time(&self) -> bool {
        matches!(self.style, Style::Time)
    }

    /// An expression with one value for all unsent rows. SQLite keeps equal index entries in rowid
    /// order, so an index on this serves the poll.
    pub(crate) fn sqlite_term(&self) -> String {
        let column = Dialect::Sqlite.identifier(&self.column.name);
        match &self.style {
            Style::Time => column,
            Style::Flag => format!("coalesce(lower({column}) NOT IN ('0', 'f', 'false'), 0)"),
            Style::Status { unsent, .. } => {
                let unsent = Dialect::Sqlite.literal(unsent.as_deref().unwrap_or_default());
                format!("coalesce(CAST({column} AS TEXT), {unsent})")
            }
        }
    }

    /// The assignment that marks a row.
    pub(crate) fn mark_sql(&self, dialect: Dialect) -> String {
        let value = match (&self.style, dialect) {
            (Style::Status { sent, .. }, _) => dialect.literal(sent.as_deref().unwrap_or_default()),
            (Style::Flag, Dialect::Postgres) => "'1'".to_owned(),
            (Style::Flag, _) => "1".to_owned(),
            (Style::Time, _) if self.column.kind == Kind::Integer => "unixepoch()".to_owned(),
            (Style::Time, _) => dialect.now().to_owned(),
        };
        format!("{} = {value}", dialect.identifier(&self.column.name))
    }

    /// The condition for a status that is neither the sent one nor the unsent one.
    pub(crate) fn strange_sql(&self, dialect: Dialect) -> Option<String> {
        let Style::Status { unsent: Some(unsent), sent: Some(sent) } = &self.style else {
            return None;
        };
        let (column, unsent, sent) =
            (dialect.identifier(&self.column.name), dialect.literal(unsent), dialect.literal(sent));
        Some(format!("{column} NOT IN ({unsent}, {sent})"))
    }

    /// Whether a value from PostgreSQL's WAL says that the row was sent.
    pub(crate) fn says_sent(&self, value: &Value) -> bool {
        value.as_str().is_some_and(|text| match &self.style {
            Style::Flag => !matches!(text, "f" | "0"),
            Style::Time => true,
            Style::Status { sent, .. } => sent.as_deref() == Some(text.trim_end()),
        })
    }
}

/// The value of a default such as `'PENDING'::text` or `0`. An expression has none.
fn constant(sql: &str) -> Option<String> {
    match sql.chars().next()? {
        quote @ ('\'' | '"') => {
            let (inside, cast) = sql[1..].rsplit_once(quote)?;
            let doubled = String::from_iter([quote, quote]);
            let is_one_string = !inside.replace(&doubled, "").contains(quote);
            (is_one_string && (cast.is_empty() || cast.starts_with("::")))
                .then(|| inside.replace(&doubled, &quote.to_string()))
        }
        _ => sql.parse::<i64>().ok().map(|number| number.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::constant;

    #[test]
    fn only_constant_defaults_have_a_value() {
        assert_eq!(constant("'PENDING'::character varying").as_deref(), Some("PENDING"));
        assert_eq!(constant("'it''s'").as_deref(), Some("it's"));
        assert_eq!(constant("\"new\"").as_deref(), Some("new"));
        assert_eq!(constant("0").as_deref(), Some("0"));
        assert_eq!(constant("'a' || 'b'"), None);
        assert_eq!(constant("lower('A')"), None);
    }
}
