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

impl Answer {
    fn new(watched: &Watched, place: Place, outcome: Result<Found, String>) -> Self {
        let (error, found) = (outcome.as_ref().err().cloned(), outcome.unwrap_or_default());
        Self { route: watched.name().to_owned(), place, found, error }
    }
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum Place {
    Source,
    Inbox,
}

pub(super) async fn everywhere(board: &[Arc<Watched>], text: &str) -> Vec<Answer> {
    // The board has only the tenants in trouble. Their inbox is their route's.
    let routes = Vec::from_iter(board.iter().filter(|it| it.route.tenant().is_none()).cloned());
    let (mut sources, mut answers) = (routes.clone(), Vec::new());
    for watched in routes.iter().filter(|watched| !is_out_of_reach(watched)) {
        match watched.tenants().await {
            Ok(tenants) => sources.extend(tenants),
            Err(error) => answers.push(Answer::new(watched, Place::Source, Err(error.to_string()))),
        }
    }
    answers.extend(round(&sources, Place::Source, text, &[]).await);
    let hits = answers.iter().flat_map(|answer| &answer.found.hits);
    let claims: BTreeSet<_> = hits.filter_map(|hit| hit.claim.clone()).take(MAX_CLAIMS).collect();
    answers.extend(round(&routes, Place::Inbox, text, &Vec::from_iter(claims)).await);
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
        Answer::new(watched, place, ask(watched, place, (text, claims), deadline).await)
    });
    stream::iter(Vec::from_iter(answers)).buffered(ROUTES_AT_ONCE).collect().await
}

/// Waiting for each such route would keep the others' answers back.
fn is_out_of_reach(watched: &Watched) -> bool {
    watched.report().is_some_and(|report| report.condition == Condition::Unknown)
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
    if is_out_of_reach(watched) {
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
