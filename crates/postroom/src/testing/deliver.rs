//! Delivering one event to a handler.

use crate::{Error, Handler, HandlerError, Inbox, Received, SqlxDatabase};

/// What became of a delivered event.
#[derive(Debug)]
#[must_use]
#[non_exhaustive]
pub enum Delivery {
    /// The handler ran, and its writes were committed with the claim.
    Applied,
    /// The event was claimed before, so the handler did not run.
    Duplicate,
    /// The handler failed. Its writes and the claim were rolled back.
    Failed(HandlerError),
}

/// Delivers an event once, as a consumer does: claims it, calls the handler, and commits.
///
/// A panic in the handler is passed on, so assertions work there.
pub async fn deliver<DB: SqlxDatabase>(
    pool: &sqlx::Pool<DB>,
    inbox: &Inbox,
    handler: &impl Handler<DB>,
    event: &Received,
) -> Result<Delivery, Error> {
    let mut tx = pool.begin().await?;
    if !inbox.claim(&mut tx, &event.claim_id()).await? {
        tx.rollback().await?;
        return Ok(Delivery::Duplicate);
    }
    if let Err(error) = handler.handle(&mut tx, event).await {
        tx.rollback().await?;
        return Ok(Delivery::Failed(error));
    }
    // After a failed statement, PostgreSQL answers COMMIT by rolling back, and reports no error.
    // Claiming again fails in that state, and finds the event new if the claim is gone.
    let outcome = match inbox.claim(&mut tx, &event.claim_id()).await {
        Ok(false) => return tx.commit().await.map(|()| Delivery::Applied).map_err(Error::from),
        Ok(true) => "the handler returned Ok, but its transaction was rolled back".into(),
        Err(error) => error.into(),
    };
    tx.rollback().await?;
    Ok(Delivery::Failed(outcome))
}
