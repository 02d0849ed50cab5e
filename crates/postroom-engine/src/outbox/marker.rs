//! The columns that say whether a row has been sent.

use postroom::Dialect;
use postroom_model::Value;

use super::dialect;
use super::roles::Finder;
use crate::spec::{Mapping, Role};
use crate::sql::{Column, Kind};
use crate::{Error, Result};

const DEFAULT_SENT_STATUS: &str = "SENT";
/// A status that begins as anything else is likelier that of the order, and not of its event.
const USUAL_UNSENT_STATUSES: &str =
    "pending new unsent unpublished unprocessed queued ready waiting";

#[derive(Debug, Clone)]
pub(crate) struct Marker {
    pub(crate) column: Column,
    pub(super) style: Style,
}

#[derive(Debug, Clone)]
pub(super) enum Style {
    /// False or NULL means unsent.
    Flag,
    /// NULL means unsent.
    Time,
    /// Either is `None` if only the user can tell it. `unsent` may be several, with commas between.
    Status { unsent: Option<String>, sent: Option<String> },
}

impl Marker {
    pub(super) fn recognise(finder: &Finder<'_>, mapping: &Mapping) -> Result<Vec<Self>> {
        let marker = |column: &Column, style| Self { column: column.clone(), style };
        let flag = finder.find(Role::SentFlag)?.map(|c| marker(c, Style::Flag));
        let time = finder.find(Role::SentAt)?.map(|c| marker(c, Style::Time));
        let status = finder.find(Role::Status)?.map(|column| {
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
        let was_configured = mapping.columns.contains_key(&Role::Status) || mapping.has_statuses();
        if status.is_none() && mapping.has_statuses() {
            return Err(Error::failed("a status value was given, but it has no status column")
                .with_fix("name the column with --column status=NAME"));
        }
        // Beside a flag it would say nothing more, so there it is as likely to be about something else.
        let is_plain = |status: &Self| status.check().is_ok() && status.has_usual_statuses();
        let status = status.filter(|status| {
            was_configured || flag.is_none() && (time.is_none() || is_plain(status))
        });
        Ok([flag, status, time].into_iter().flatten().collect())
    }

    /// A nullable time, as `init` adds to a table that has no marker.
    pub(crate) fn time(name: &str) -> Self {
        let column = Column { name: name.to_owned(), nullable: true, ..Column::default() };
        Self { column, style: Style::Time }
    }

    pub(super) fn role(&self) -> Role {
        match self.style {
            Style::Flag => Role::SentFlag,
            Style::Time => Role::SentAt,
            Style::Status { .. } => Role::Status,
        }
    }

    /// The values that mean unsent and sent.
    pub(super) fn statuses(&self) -> Option<(Option<String>, Option<String>)> {
        let Style::Status { unsent, sent } = &self.style else { return None };
        Some((unsent.clone(), sent.clone()))
    }

    fn unsent_statuses(&self) -> Vec<&str> {
        let Style::Status { unsent: Some(list), .. } = &self.style else { return Vec::new() };
        list.split(',').map(str::trim).collect()
    }

    pub(super) fn has_usual_statuses(&self) -> bool {
        let is_usual = |status: &&str| {
            USUAL_UNSENT_STATUSES.split(' ').any(|s| s.eq_ignore_ascii_case(status))
        };
        self.unsent_statuses().iter().all(is_usual)
    }

    /// Follows a column, in the condition for an unsent row.
    pub(super) fn unsent_test_sql(&self, dialect: Dialect) -> String {
        match &self.unsent_statuses()[..] {
            several @ [_, _, ..] => {
                format!(
                    "IN ({})",
                    Vec::from_iter(several.iter().map(|s| dialect.literal(s))).join(", ")
                )
            }
            _ => format!("= {}", self.value_sql(dialect, false)),
        }
    }

    /// Fails if a change of the column's type or default would have new rows look sent.
    pub(super) fn require_same_meaning(&self, kind: Kind, default: Option<&str>) -> Result<()> {
        let (Column { name, kind: new_kind, .. }, role) = (&self.column, self.role());
        let is_flag = |kind| matches!(kind, Kind::Boolean | Kind::Bit | Kind::Integer);
        let keeps_its_meaning = match self.style {
            Style::Flag => is_flag(*new_kind),
            Style::Time => *new_kind == Kind::Time,
            Style::Status { .. } => (kind == Kind::Integer) == (*new_kind == Kind::Integer),
        };
        if *new_kind != kind && !keeps_its_meaning {
            let problem =
                format!("column \"{name}\", which marks sent rows, has another kind of type");
            let fix = format!(
                "change it back, or pass `--column {role}=` and name its new role with --column"
            );
            return Err(Error::failed(problem).with_fix(fix));
        }
        let Some(new) = self.column.default.as_deref().filter(|new| Some(*new) != default) else {
            return Ok(());
        };
        let (means_unsent, other_way) = match &self.style {
            Style::Flag => (is_false(new), ""),
            Style::Time => (false, ""),
            Style::Status { .. } => (
                constant(new).is_some_and(|status| self.unsent_statuses().contains(&&*status)),
                "; if that now means unsent, give it to the unsent rows, and pass it as --unsent-status",
            ),
        };
        if means_unsent {
            return Ok(());
        }
        Err(Error::failed(format!(
            "column \"{name}\" now defaults to {new}, so new rows would never be sent"
        ))
        .with_fix(format!("restore its default, and make the rows since then unsent{other_way}")))
    }

    /// Whether enough is known to use it.
    pub(crate) fn check(&self) -> Result<()> {
        let name = &self.column.name;
        let other_way = "or pass `--column status=` if it says nothing about sending";
        let is_no_flag =
            matches!(self.column.kind, Kind::Text | Kind::Time | Kind::Bytes | Kind::Uuid);
        match &self.style {
            Style::Flag if is_no_flag => Err(Error::failed(format!(
                "column \"{name}\" is no boolean or number, so it is unclear which value means sent"
            ))
            .with_fix(format!(
                "pass `--column sent_flag=` and --column status={name} --unsent-status VALUE \
                 --sent-status VALUE"
            ))),
            Style::Time if !self.column.nullable => Err(Error::failed(format!(
                "column \"{name}\" can't be NULL, which is what an unsent row has for its sent time"
            ))
            .with_fix("pass `--column sent_at=`, and pick the unsent rows with --where")),
            Style::Status { unsent: None, .. } => Err(Error::failed(format!(
                "column \"{name}\" has no default, so it is unclear which status means unsent"
            ))
            .with_fix(format!("pass --unsent-status VALUE, {other_way}"))),
            Style::Status { sent: None, .. } => {
                let allowed = self.column.allowed.as_deref().unwrap_or("integers");
                Err(Error::failed(format!(
                    "column \"{name}\" doesn't take the status {DEFAULT_SENT_STATUS}, only {allowed}"
                ))
                .with_fix(format!("pass --sent-status VALUE, {other_way}")))
            }
            Style::Status { sent: Some(sent), .. } if self.unsent_statuses().contains(&&**sent) => {
                Err(Error::failed(format!("status {sent:?} would mean both sent and unsent"))
                    .with_fix("pass another --sent-status or --unsent-status"))
            }
            _ => Ok(()),
        }
    }

    /// The condition for an unsent row, written as a partial index would most likely have it.
    pub(crate) fn unsent_sql(&self, dialect: Dialect) -> String {
        dialect::of(dialect).unsent_sql(self)
    }

    /// The same, where a column's type says what it holds.
    pub(super) fn typed_unsent_sql(&self, dialect: Dialect) -> String {
        let column = dialect.identifier(&self.column.name);
        let condition = match &self.style {
            Style::Time => return format!("{column} IS NULL"),
            Style::Flag if self.column.kind == Kind::Boolean => format!("NOT {column}"),
            Style::Flag | Style::Status { .. } => {
                format!("{column} {}", self.unsent_test_sql(dialect))
            }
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

    /// What the column holds for a row that is sent, or unsent. A sent time is the outbox's to give.
    pub(super) fn value_sql(&self, dialect: Dialect, is_sent: bool) -> String {
        match &self.style {
            Style::Status { sent, .. } => {
                let status =
                    if is_sent { sent.as_deref() } else { self.unsent_statuses().first().copied() };
                status.map_or("NULL".to_owned(), |status| dialect.literal(status))
            }
            Style::Flag => dialect::of(dialect).flag_sql(is_sent).to_owned(),
            Style::Time => "NULL".to_owned(),
        }
    }

    /// The condition for a status that is neither the sent one nor the unsent one.
    pub(crate) fn strange_sql(&self, dialect: Dialect) -> Option<String> {
        let Style::Status { unsent: Some(_), sent: Some(sent) } = &self.style else {
            return None;
        };
        let known = self.unsent_statuses().into_iter().chain([&**sent]).map(|s| dialect.literal(s));
        let column = dialect.identifier(&self.column.name);
        Some(format!("{column} NOT IN ({})", Vec::from_iter(known).join(", ")))
    }

    /// Whether a value from the database's log says that the row is to be sent.
    pub(crate) fn says_unsent(&self, dialect: Dialect, value: &Value) -> bool {
        let ignores_case = dialect::of(dialect).ignores_case();
        value.as_str().is_none_or(|text| {
            let is = |status: &str| match ignores_case {
                true => status.eq_ignore_ascii_case(text.trim_end()),
                false => status == text.trim_end(),
            };
            match &self.style {
                // MySQL gives a `bit` as bytes.
                Style::Flag => text == "f" || text.bytes().all(|byte| byte == b'0' || byte == 0),
                Style::Time => false,
                Style::Status { unsent: None, sent } => !sent.as_deref().is_some_and(is),
                Style::Status { .. } => self.unsent_statuses().into_iter().any(is),
            }
        })
    }
}

fn is_false(sql: &str) -> bool {
    let value = constant(sql.trim_start_matches(['b', 'B'])).unwrap_or(sql.to_owned());
    ["0", "f", "false"].contains(&&*value.to_lowercase())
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
