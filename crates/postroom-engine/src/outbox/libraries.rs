//! The outbox tables of other libraries, where the usual names don't tell enough.

use crate::spec::{Mapping, Role};
use crate::sql::Table;

pub(super) struct Library {
    /// A table with all of these columns is this library's.
    signature: &'static [&'static str],
    roles: &'static [(Role, &'static str)],
    /// Unsent, and sent.
    statuses: Option<(&'static str, &'static str)>,
    /// A column, and what follows it in the condition for a row that is to be sent.
    conditions: &'static [(&'static str, &'static str)],
    /// Columns of its own relay's, which say nothing to another.
    bookkeeping: &'static [&'static str],
}

const PLAIN: Library =
    Library { signature: &[], roles: &[], statuses: None, conditions: &[], bookkeeping: &[] };

const LIBRARIES: [Library; 8] = [
    // Spring Modulith. From version 2 it has a status too, which follows the date.
    Library {
        signature: &["listener_id", "serialized_event", "publication_date", "completion_date"],
        roles: &[(Role::CreatedAt, "publication_date"), (Role::Status, "")],
        bookkeeping: &["last_resubmission_date"],
        ..PLAIN
    },
    // Eventuate Tram
    Library {
        signature: &["destination", "headers", "published", "message_partition"],
        roles: &[(Role::Key, "headers.PARTITION_ID"), (Role::EventType, "headers.event-type")],
        ..PLAIN
    },
    // MassTransit, whose `SentTime` is when the application wrote the row.
    Library {
        signature: &["SequenceNumber", "EnqueueTime", "SentTime", "MessageId", "ExpirationTime"],
        roles: &[(Role::CreatedAt, "SentTime"), (Role::NotBefore, "EnqueueTime")],
        conditions: &[("ExpirationTime", "> CURRENT_TIMESTAMP IS NOT FALSE")],
        ..PLAIN
    },
    // CAP, which keeps a delayed message's time in `ExpiresAt`.
    Library {
        signature: &["Name", "Content", "Retries", "Added", "ExpiresAt", "StatusName"],
        roles: &[
            (Role::AggregateType, "Name"),
            (Role::EventType, "Name"),
            (Role::Payload, "Content.Value"),
            (Role::Headers, "Content.Headers"),
            (Role::CreatedAt, "Added"),
            (Role::Status, "StatusName"),
            (Role::NotBefore, "ExpiresAt"),
        ],
        statuses: Some(("Scheduled,Delayed,Queued", "Succeeded")),
        ..PLAIN
    },
    // Namastack Outbox
    Library {
        signature: &["status", "record_key", "record_type", "completed_at", "next_retry_at"],
        roles: &[
            (Role::Key, "record_key"),
            (Role::EventType, "record_type"),
            (Role::NotBefore, "next_retry_at"),
        ],
        statuses: Some(("NEW", "COMPLETED")),
        ..PLAIN
    },
    // Gruelbox's transaction-outbox, whose `topic` is what it keeps order by.
    Library {
        signature: &["invocation", "nextAttemptTime", "blocked", "processed", "topic"],
        roles: &[
            (Role::Payload, "invocation"),
            (Role::Key, "topic"),
            (Role::AggregateType, ""),
            (Role::NotBefore, "nextAttemptTime"),
        ],
        conditions: &[("blocked", "IS NOT TRUE")],
        ..PLAIN
    },
    // django-outbox-pattern
    Library {
        signature: &["destination", "body", "added", "expires_at", "retry", "status"],
        roles: &[(Role::CreatedAt, "added")],
        statuses: Some(("1", "2")),
        bookkeeping: &["expires_at"],
        ..PLAIN
    },
    // pg-transactional-outbox
    Library {
        signature: &["concurrency", "locked_until", "processed_at", "abandoned_at"],
        conditions: &[("abandoned_at", "IS NULL")],
        bookkeeping: &["locked_until"],
        ..PLAIN
    },
];

impl Library {
    pub(super) fn of(table: &Table) -> &'static Self {
        let has_all = |library: &&Self| library.signature.iter().all(|c| table.column(c).is_some());
        LIBRARIES.iter().find(has_all).unwrap_or(&PLAIN)
    }

    /// What the user has `given` comes first.
    pub(super) fn complete(&self, given: &Mapping) -> Mapping {
        let mut mapping = given.clone();
        for (role, column) in self.roles {
            mapping.columns.entry(*role).or_insert((*column).to_owned());
        }
        if let Some((unsent, sent)) = self.statuses.filter(|_| !mapping.waives(Role::Status)) {
            mapping.unsent_status.get_or_insert(unsent.to_owned());
            mapping.sent_status.get_or_insert(sent.to_owned());
        }
        mapping
    }

    pub(super) fn conditions(&self, table: &Table) -> impl Iterator<Item = String> {
        self.conditions.iter().filter_map(|(column, test)| {
            Some(format!("{} {test}", table.dialect.identifier(&table.column(column)?.name)))
        })
    }

    pub(super) fn is_bookkeeping(&self, column: &str) -> bool {
        self.bookkeeping.contains(&column)
    }
}
