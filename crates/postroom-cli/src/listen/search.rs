//! One search in every route. The inboxes come second, since one that applies events keeps no keys,
//! and is asked for the events that were found before it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use postroom_engine::cli::{Condition, Found};
use serde::Serialize;
use tokio::time::{Instant, timeout_at};

use super::watched::Watched;

const ROUTES_AT_ONCE: usize = 4;
const MAX_CLAIMS: usize = 200;
/// For each of the two rounds. The page gives up after a minute.
const TIME_LIMIT: Duration = Duration::from_secs(25);

#[derive(Serialize)]
pub(super) struct Answer {
    route: String,
    place: Place,
    #[serde(flatten)]
    found: Found,
    /// Why the place couldn't be searched.
    error: Option<String>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum Place {
    Source,
    Inbox,
}

pub(super) async fn everywhere(routes: &[Arc<Watched>], text: &str) -> Vec<Answer> {
    let mut answers = round(routes, Place::Source, text, &[]).await;
    let hits = answers.iter().flat_map(|answer| &answer.found.hits);
    let claims: BTreeSet<_> = hits.filter_map(|hit| hit.claim.clone()).take(MAX_CLAIMS).collect();
    answers.extend(round(routes, Place::Inbox, text, &Vec::from_iter(claims)).await);
    answers
}

async fn round(
    routes: &[Arc<Watched>],
    place: Place,
    text: &str,
    claims: &[String],
) -> Vec<Answer> {
    let deadline = Instant::now() + TIME_LIMIT;
    let answers = routes.iter().map(|watched| async move {
        let (found, error) = match ask(watched, place, (text, claims), deadline).await {
            Ok(found) => (found, None),
            Err(error) => (Found::default(), Some(error)),
        };
        Answer { route: watched.name().to_owned(), place, found, error }
    });
    stream::iter(Vec::from_iter(answers)).buffered(ROUTES_AT_ONCE).collect().await
}

async fn ask(
    watched: &Watched,
    place: Place,
    (text, claims): (&str, &[String]),
    deadline: Instant,
) -> Result<Found, String> {
    if matches!(place, Place::Inbox) && !watched.inspector.has_inbox() {
        return Ok(Found::default());
    }
    // Waiting for each such route would keep the others' answers back.
    if watched.report().is_some_and(|report| report.condition == Condition::Unknown) {
        return Err("its database can't be reached".to_owned());
    }
    let search = async {
        match place {
            Place::Source => watched.inspector.search_source(text).await,
            Place::Inbox => watched.inspector.search_inbox(text, claims).await,
        }
    };
    match timeout_at(deadline, search).await {
        Ok(found) => found.map_err(|error| error.message().to_owned()),
        Err(_) => Err("the search ran out of time".to_owned()),
    }
}
