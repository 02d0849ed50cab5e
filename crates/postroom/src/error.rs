//! What can go wrong in enqueueing or claiming.

/// Why an event was not enqueued or claimed. Roll the transaction back after any of these.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The payload's `Serialize` failed.
    #[error("the event's payload can't be written as JSON: {0}")]
    Serialize(#[source] serde_json::Error),

    /// An event, a trace context or a consumer's name can't be stored as it is.
    #[error("{0}")]
    Invalid(String),

    /// The event doesn't follow its schema.
    #[cfg(feature = "schemas")]
    #[error(transparent)]
    Schema(#[from] crate::schemas::Violation),

    /// A table can't serve as it is, or doesn't hold what postroom put there.
    #[error("{0}")]
    Table(String),

    /// The database refused a statement, or could not be reached.
    #[cfg(feature = "_sqlx")]
    #[error("a statement on the outbox or inbox failed: {0}")]
    Sqlx(#[from] sqlx::Error),

    /// The database refused a statement, or could not be reached.
    #[cfg(feature = "tokio-postgres")]
    #[error("a statement on the outbox or inbox failed: {0}")]
    TokioPostgres(#[from] tokio_postgres::Error),
}
