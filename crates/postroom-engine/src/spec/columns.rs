//! The roles that an outbox's columns play, and what the user has said about them.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, EnumString, VariantNames};

use super::{Settings, keys};

#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    Display,
    EnumIter,
    EnumString,
    VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Role {
    Id,
    #[strum(to_string = "key", serialize = "aggregate_id")]
    Key,
    AggregateType,
    EventType,
    Payload,
    PayloadBytes,
    Headers,
    SchemaVersion,
    Seq,
    CreatedAt,
    SentFlag,
    SentAt,
    Status,
    NotBefore,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Mapping {
    /// An empty name means that no column plays the role. `COLUMN.NAME` is a member of its JSON.
    pub(crate) columns: std::collections::BTreeMap<Role, String>,
    pub(crate) sent_status: Option<String>,
    /// One or more, with commas between.
    pub(crate) unsent_status: Option<String>,
    /// The condition, in SQL, for a row being an event.
    pub(crate) filter: Option<String>,
    /// That of the times that have none.
    pub(crate) time_zone: Option<String>,
}

impl Mapping {
    pub(crate) fn resolve(settings: &Settings) -> Self {
        Self {
            columns: settings.all(keys::COLUMN).cloned().collect(),
            sent_status: settings.get(keys::SENT_STATUS).cloned(),
            unsent_status: settings.get(keys::UNSENT_STATUS).cloned(),
            filter: settings.get(keys::WHERE).cloned(),
            time_zone: settings.get(keys::TIME_ZONE).cloned(),
        }
    }

    /// Whether the user has said that no column plays it.
    pub(crate) fn waives(&self, role: Role) -> bool {
        self.columns.get(&role).is_some_and(String::is_empty)
    }

    pub(crate) fn has_statuses(&self) -> bool {
        self.sent_status.is_some() || self.unsent_status.is_some()
    }
}
