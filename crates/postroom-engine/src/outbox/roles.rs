//! The parts that columns play, and the names they usually go by.

use postroom::Dialect;

use super::catalog::{Column, Kind, Table};
use crate::config::keywords;
use crate::error::suggest;
use crate::{Error, Result};

keywords!(Role {
    Id = "id",
    Key = "key",
    AggregateType = "aggregate_type",
    EventType = "event_type",
    Payload = "payload",
    PayloadBytes = "payload_bytes",
    Headers = "headers",
    SchemaVersion = "schema_version",
    Seq = "seq",
    CreatedAt = "created_at",
    SentFlag = "sent_flag",
    SentAt = "sent_at",
    Status = "status"
});

/// What the user has said about the table.
#[derive(Debug, Clone, Default)]
pub(crate) struct Mapping {
    /// An empty name means that no column plays the part.
    columns: Vec<(Role, String)>,
    pub(crate) sent_status: Option<String>,
    pub(crate) unsent_status: Option<String>,
}

impl Mapping {
    pub(crate) fn has_columns(&self) -> bool {
        !self.columns.is_empty()
    }

    pub(crate) fn assign(&mut self, (role, column): (&str, &str)) -> Result<()> {
        let role = if role == "aggregate_id" { Role::Key } else { role.parse()? };
        self.columns.retain(|(other, _)| *other != role);
        self.columns.push((role, column.to_owned()));
        Ok(())
    }

    pub(super) fn names(&self, role: Role) -> bool {
        self.columns.iter().any(|(other, _)| *other == role)
    }

    /// The column that plays `role`: the one that the user named, or else one with a usual name.
    pub(super) fn find<'t>(&self, role: Role, table: &'t Table) -> Result<Option<&'t Column>> {
        match self.columns.iter().find(|(other, _)| *other == role) {
            Some((_, name)) if name.is_empty() => Ok(None),
            Some((_, name)) => table.column(name).map(Some).ok_or_else(|| {
                Error::failed(format!("column \"{name}\", given as its {role}, does not exist"))
                    .with_help(suggest(name, table.column_names()))
            }),
            None => self.recognise(role, table),
        }
    }

    fn recognise<'t>(&self, role: Role, table: &'t Table) -> Result<Option<&'t Column>> {
        let is_taken = |column: &Column| {
            let taken = |(other, name): &(Role, String)| {
                // The id often is the sequence too, and anything may serve as the key.
                ![role, *other].iter().any(|role| matches!(role, Role::Seq | Role::Key))
                    && name.eq_ignore_ascii_case(&column.name)
            };
            self.columns.iter().any(taken)
        };
        let fitting = table.columns.iter().filter(|c| role.fits(c, table.dialect) && !is_taken(c));
        let fitting: Vec<&Column> = fitting.collect();
        for names in role.usual_names() {
            let is_usual = |c: &&Column| names.split(' ').any(|name| name == squash(&c.name));
            let candidates: Vec<&Column> = fitting.iter().copied().filter(is_usual).collect();
            if !candidates.is_empty() {
                return role.only_one(&candidates);
            }
        }
        if role == Role::Seq { role.only_one(&fitting) } else { Ok(None) }
    }
}

/// `aggregate_id`, `AggregateId` and `aggregateid` are one name.
pub(super) fn squash(name: &str) -> String {
    name.chars().filter(|c| !"_- ".contains(*c)).flat_map(char::to_lowercase).collect()
}

impl Role {
    /// Groups of names, likeliest first. Two columns that match in one group are ambiguous.
    fn usual_names(self) -> &'static [&'static str] {
        match self {
            Self::Id => &["id eventid messageid", "uuid outboxid"],
            Self::Key => {
                &["aggregateid messagekey routingkey partitionkey eventkey", "entityid key"]
            }
            Self::AggregateType => {
                &["aggregatetype", "destination topic topicname", "entitytype aggregate"]
            }
            Self::EventType => &["eventtype type messagetype", "eventname"],
            Self::Payload => &[
                "payload body data content eventdata eventpayload messagebody",
                "message value event",
            ],
            Self::PayloadBytes => &["payloadbytes"],
            Self::Headers => &["headers customheaders messageheaders", "metadata meta", "context"],
            Self::SchemaVersion => &["schemaversion"],
            Self::Seq => &["postroomseq", "seq", "id"],
            Self::CreatedAt => &[
                "createdat",
                "createdon createdonutc created createddate creationtime createtime insertedat",
                "timestamp",
                "occurredat occurredon occurredonutc",
            ],
            Self::SentFlag => &["published sent processed dispatched delivered \
                 ispublished issent isprocessed isdispatched isdelivered"],
            Self::SentAt => &[
                "postroomsentat",
                "publishedat sentat processedat dispatchedat deliveredat \
                 publishedon senton processedon processedonutc dispatchedon processeddate \
                 published sent processed dispatched",
            ],
            Self::Status => &["status"],
        }
    }

    fn fits(self, column: &Column, dialect: Dialect) -> bool {
        let is_flag = matches!(column.kind, Kind::Boolean | Kind::Bit | Kind::Integer);
        match self {
            Self::Seq => column.sequence.is_some(),
            Self::SentFlag => is_flag,
            // A time that is filled in on insert would make every row look sent.
            Self::SentAt => {
                let named_as_flag = is_flag && !squash(&column.name).ends_with("at");
                let holds_time =
                    column.kind == Kind::Time || dialect == Dialect::Sqlite && !named_as_flag;
                holds_time && column.nullable && column.default.is_none()
            }
            // Beside a serial `id`, a `message_id` is what consumers know the event by.
            Self::Id => column.sequence.is_none(),
            _ => true,
        }
    }

    fn only_one<'t>(self, candidates: &[&'t Column]) -> Result<Option<&'t Column>> {
        let [first, _, ..] = candidates else { return Ok(candidates.first().copied()) };
        let names: Vec<String> = candidates.iter().map(|c| format!("\"{}\"", c.name)).collect();
        Err(Error::failed(format!("its {self} could be any of {}", names.join(", ")))
            .with_help(format!("say which, as in --column {self}={}", first.name)))
    }
}
