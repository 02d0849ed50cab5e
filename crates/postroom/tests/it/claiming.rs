//! Claiming, alone and against rivals.

use std::error::Error as _;

use anyhow::Result;
use futures_util::future::try_join_all;
use postroom::{ClaimId, Error, Inbox, Uuid};

use crate::database::{AWKWARD, Db, Kind};

on_every_database!(
    a_claim_lasts_if_it_is_committed,
    a_batch_is_answered_in_its_own_order,
    ids_and_consumers_are_compared_byte_for_byte,
    overlapping_batches_share_out_their_ids,
    a_refused_row_is_an_error_and_not_a_duplicate,
);

pub(crate) fn ids(ids: impl IntoIterator<Item: ToString>) -> Vec<ClaimId> {
    ids.into_iter().map(|id| ClaimId::new("shop", &id.to_string())).collect()
}

pub(crate) async fn commit_claims<DB: Kind>(
    db: &Db<DB>,
    inbox: &Inbox,
    ids: &[ClaimId],
) -> Result<Vec<bool>> {
    let mut tx = db.begin().await?;
    let answers = inbox.claim_all(&mut tx, ids).await?;
    tx.commit().await?;
    Ok(answers)
}

async fn a_claim_lasts_if_it_is_committed<DB: Kind>(db: Db<DB>) -> Result<()> {
    let (inbox, id) = (Inbox::new("kitchen"), ClaimId::from(Uuid::now_v7()));
    let mut tx = db.begin().await?;
    assert!(inbox.claim(&mut tx, &id).await?);
    assert!(!inbox.claim(&mut tx, &id).await?);
    tx.rollback().await?;

    let id = [id];
    assert_eq!(commit_claims(&db, &inbox, &id).await?, [true]);
    assert_eq!(commit_claims(&db, &inbox, &id).await?, [false]);
    assert_eq!(db.count("inbox WHERE processed_at IS NOT NULL AND attempts = 0").await?, 1);
    Ok(())
}

async fn a_batch_is_answered_in_its_own_order<DB: Kind>(db: Db<DB>) -> Result<()> {
    let inbox = Inbox::new("kitchen");
    assert!(commit_claims(&db, &inbox, &[]).await?.is_empty());
    commit_claims(&db, &inbox, &ids((0..2500).step_by(3))).await?;
    let mut batch = ids((0..2500).rev().chain([1]));
    batch.push(Uuid::now_v7().into());
    let expected: Vec<_> = (0..2500).rev().map(|n| n % 3 != 0).chain([false, true]).collect();
    assert!(commit_claims(&db, &inbox, &batch).await? == expected);
    Ok(())
}

async fn ids_and_consumers_are_compared_byte_for_byte<DB: Kind>(db: Db<DB>) -> Result<()> {
    let long = "é".repeat(500);
    let ids = ids(["a", "A", "a ", "á", "", "a\0", AWKWARD, &long, &format!("{long}!")]);
    for consumer in ["kitchen", "Kitchen", "kitchen ", AWKWARD] {
        let inbox = Inbox::new(consumer);
        assert_eq!(commit_claims(&db, &inbox, &ids).await?, [true; 9]);
        assert_eq!(commit_claims(&db, &inbox, &ids).await?, [false; 9]);
    }
    let outcome = Inbox::new(long).claim(&mut db.begin().await?, &ids[0]).await;
    assert!(matches!(outcome, Err(Error::Invalid(_))));
    Ok(())
}

async fn overlapping_batches_share_out_their_ids<DB: Kind>(db: Db<DB>) -> Result<()> {
    let inbox = Inbox::new("kitchen");
    for round in 0..10 {
        let batches: [_; 6] = std::array::from_fn(|_| {
            let mut batch = ids((0..60).map(|n| format!("{round}/{n}")));
            fastrand::shuffle(&mut batch);
            batch.split_off(20)
        });
        // A deadlock would be an error here.
        let answers =
            try_join_all(batches.iter().map(|ids| commit_claims(&db, &inbox, ids))).await?;
        let mut offered = batches.concat();
        let claims = offered.iter().cloned().zip(answers.concat());
        let mut won: Vec<_> = claims.filter_map(|(id, is_new)| is_new.then_some(id)).collect();
        won.sort();
        offered.sort();
        offered.dedup();
        assert_eq!(won, offered);
    }
    Ok(())
}

async fn a_refused_row_is_an_error_and_not_a_duplicate<DB: Kind>(db: Db<DB>) -> Result<()> {
    db.execute("CREATE TABLE picky (event_id varchar(50) PRIMARY KEY CHECK (event_id = 'x'))")
        .await?;
    let inbox = Inbox::new("kitchen").table("picky".parse()?);
    let inbox = inbox.without_consumer_column().without_processed_at();
    let error = inbox.claim_all(&mut db.begin().await?, &ids([1, 2])).await.unwrap_err();
    assert!(error.source().is_some_and(|source| source.is::<sqlx::Error>()));
    assert!(matches!(error, postroom::Error::Sqlx(sqlx::Error::Database(_))));
    Ok(())
}
