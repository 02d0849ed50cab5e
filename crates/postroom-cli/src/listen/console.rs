//! The console's files, and the requests that its script makes. None of these is a stable interface.

use std::sync::Arc;

use axum::extract::{Query, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use postroom_engine::cli::{
    InboxAdmin, InboxRow, InboxSelection, Page, Parked, ParkedGroups, ParkedList, Selection,
};
use postroom_engine::{Error, ErrorKind};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Board;
use super::access::{self, Access};
use super::search::{self, Answer};
use super::watched::Watched;

const MAX_PAGE_EVENTS: u32 = 100;
const MAX_SEARCH_BYTES: usize = 1024;
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

macro_rules! file {
    ($name:literal, $kind:literal) => {
        (
            concat!("/", $name),
            concat!($kind, "; charset=utf-8"),
            include_str!(concat!("../../console/", $name)),
        )
    };
}

const FILES: [(&str, &str, &str); 17] = [
    ("/", "text/html; charset=utf-8", include_str!("../../console/index.html")),
    file!("icon.svg", "image/svg+xml"),
    file!("style.css", "text/css"),
    file!("actions.js", "text/javascript"),
    file!("api.js", "text/javascript"),
    file!("board.js", "text/javascript"),
    file!("chart.js", "text/javascript"),
    file!("dom.js", "text/javascript"),
    file!("events.js", "text/javascript"),
    file!("format.js", "text/javascript"),
    file!("journeys.js", "text/javascript"),
    file!("main.js", "text/javascript"),
    file!("parked.js", "text/javascript"),
    file!("route.js", "text/javascript"),
    file!("search.js", "text/javascript"),
    file!("snapshots.js", "text/javascript"),
    file!("troubles.js", "text/javascript"),
];

pub(super) fn router(access: Access) -> Router<super::LiveBoard> {
    let files = FILES.into_iter().fold(Router::new(), |router, (path, kind, text)| {
        router.route(path, get(async move || ([(header::CONTENT_TYPE, kind)], text)))
    });
    files
        .route("/api/routes", get(routes))
        .route("/api/search", get(find_events))
        .route("/api/parked/groups", post(parked_groups))
        .route("/api/parked/events", post(parked_events))
        .route("/api/act", post(act))
        .layer(from_fn_with_state(access, access::guard))
        .layer(map_response(confine))
}

async fn confine(mut response: Response) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response
        .headers_mut()
        .extend(headers.map(|(name, text)| (name, HeaderValue::from_static(text))));
    response
}

/// Its text is shown to the operator.
struct Refused(StatusCode, String);

impl From<Error> for Refused {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::Outage => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::CONFLICT,
        };
        Self(status, error.to_string())
    }
}

impl IntoResponse for Refused {
    fn into_response(self) -> Response {
        (self.0, self.1).into_response()
    }
}

/// A search also shows the events of tenants that aren't on the board.
async fn find(board: &Board, route: &str) -> Result<Arc<Watched>, Refused> {
    let is_meant = |watched: &Arc<Watched>| watched.name() == route;
    let mut found = board.iter().find(|watched| is_meant(watched)).cloned();
    for parent in board.iter().filter(|watched| route.starts_with(watched.name())) {
        if found.is_none() {
            found = parent.tenants().await?.into_iter().find(is_meant);
        }
    }
    found.ok_or_else(|| Refused(StatusCode::NOT_FOUND, format!("there is no route {route:?} here")))
}

#[derive(Deserialize)]
struct Since {
    #[serde(default)]
    after_ms: u64,
    /// The routes whose charts are shown, a line for each. Only they are kept fresh to the second.
    #[serde(default)]
    open: String,
}

async fn routes(State(board): State<Board>, Query(since): Query<Since>) -> Json<Value> {
    let describe = |watched: &Watched| {
        let is_open = since.open.lines().any(|name| name == watched.name());
        if is_open {
            watched.hurry();
        }
        let report = watched.report();
        json!({
            "is_pending": report.is_none(),
            "is_overdue": watched.is_overdue(),
            "report": report.unwrap_or_else(|| watched.inspector.blank_report()),
            "activity": watched.activity().word(),
            "delivered": watched.monitor.as_ref().map(|monitor| monitor.status().delivered),
            "history": if is_open { watched.history_after(since.after_ms) } else { Vec::new() },
        })
    };
    let routes: Vec<_> = board.iter().map(|watched| describe(watched)).collect();
    Json(json!({ "version": env!("CARGO_PKG_VERSION"), "routes": routes }))
}

#[derive(Deserialize)]
struct Search {
    text: String,
}

async fn find_events(
    State(board): State<Board>,
    Query(Search { text }): Query<Search>,
) -> Result<Json<Vec<Answer>>, Refused> {
    if text.len() > MAX_SEARCH_BYTES {
        let why = format!("an id or a key to search for has at most {MAX_SEARCH_BYTES} bytes");
        return Err(Refused(StatusCode::BAD_REQUEST, why));
    }
    Ok(Json(search::everywhere(&board, &text).await))
}

#[derive(Deserialize)]
struct Listing {
    route: String,
    selection: Option<Selection>,
    page: Page,
}

impl Listing {
    fn page(&self) -> Page {
        Page { limit: self.page.limit.min(MAX_PAGE_EVENTS), ..self.page }
    }
}

async fn parked_groups(
    State(board): State<Board>,
    Json(listing): Json<Listing>,
) -> Result<Json<ParkedGroups>, Refused> {
    Ok(Json(find(&board, &listing.route).await?.admin.group_parked(listing.page()).await?))
}

async fn parked_events(
    State(board): State<Board>,
    Json(listing): Json<Listing>,
) -> Result<Json<ParkedList>, Refused> {
    let selection = listing.selection.as_ref().unwrap_or(&Selection::All);
    Ok(Json(
        find(&board, &listing.route).await?.admin.list_parked(selection, listing.page()).await?,
    ))
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    Retry(Selection),
    Drop(Selection),
    /// With a stuck event's id.
    Park(String),
    /// Ends an inbox event's back-off.
    Hurry(InboxRow),
    Skip(InboxRow),
}

#[derive(Deserialize)]
struct Request {
    route: String,
    action: Action,
}

/// Answers with the number of events that it acted on.
async fn act(
    State(board): State<Board>,
    Json(Request { route, action }): Json<Request>,
) -> Result<Json<u64>, Refused> {
    let watched = find(&board, &route).await?;
    let span = tracing::info_span!("route", name = %route);
    span.in_scope(|| tracing::info!("the console was used for {action:?}"));
    let count = match &action {
        Action::Retry(selection) => watched.admin.retry_parked(selection).await?,
        Action::Drop(selection) => watched.admin.drop_parked(selection, true).await?.count,
        Action::Park(id) => u64::from(watched.admin.park(id).await? == Parked::Done),
        Action::Hurry(row) | Action::Skip(row) => {
            let no_inbox =
                || Refused(StatusCode::NOT_FOUND, format!("route {route:?} has no inbox"));
            let inbox =
                InboxAdmin::new(&watched.route)?.ok_or_else(no_inbox)?.of_consumer(&row.consumer);
            let selection = InboxSelection::Ids(vec![row.id.clone()]);
            match action {
                Action::Skip(_) => inbox.skip(&selection, true).await?,
                _ => inbox.retry(&selection).await?,
            }
        }
    };
    watched.hurry();
    Ok(Json(count))
}
