//! The console's files, and the requests that its script makes. None of these is a stable interface.

use axum::extract::{Path, Query, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use postroom_engine::cli::{ParkedList, SearchHit, Selection};
use postroom_engine::{Error, ErrorKind};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Board;
use super::access::{self, Access};
use super::watched::Watched;

const PARKED_SHOWN: u32 = 100;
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

const FILES: [(&str, &str, &str); 11] = [
    ("/", "text/html; charset=utf-8", include_str!("../../console/index.html")),
    file!("icon.svg", "image/svg+xml"),
    file!("style.css", "text/css"),
    file!("api.js", "text/javascript"),
    file!("chart.js", "text/javascript"),
    file!("dom.js", "text/javascript"),
    file!("format.js", "text/javascript"),
    file!("main.js", "text/javascript"),
    file!("parked.js", "text/javascript"),
    file!("route.js", "text/javascript"),
    file!("search.js", "text/javascript"),
];

pub(super) fn router(access: Access) -> Router<super::LiveBoard> {
    let files = FILES.into_iter().fold(Router::new(), |router, (path, kind, text)| {
        router.route(path, get(async move || ([(header::CONTENT_TYPE, kind)], text)))
    });
    files
        .route("/api/routes", get(routes))
        .route("/api/search", get(search))
        .route("/api/parked", get(parked))
        .route("/api/parked/{action}", post(act))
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

fn find<'b>(board: &'b Board, route: &str) -> Result<&'b Watched, Refused> {
    let found = board.iter().find(|watched| watched.name() == route).map(|watched| &**watched);
    found.ok_or_else(|| Refused(StatusCode::NOT_FOUND, format!("there is no route {route:?} here")))
}

#[derive(Deserialize)]
struct Since {
    #[serde(default)]
    after_ms: u64,
}

async fn routes(State(board): State<Board>, Query(since): Query<Since>) -> Json<Value> {
    let describe = |watched: &Watched| {
        watched.hurry();
        let report = watched.report();
        json!({
            "is_pending": report.is_none(),
            "report": report.unwrap_or_else(|| watched.inspector.blank_report()),
            "activity": watched.activity().word(),
            "delivered": watched.monitor.as_ref().map(|monitor| monitor.status().delivered),
            "history": watched.history_after(since.after_ms),
        })
    };
    let routes: Vec<_> = board.iter().map(|watched| describe(watched)).collect();
    Json(json!({ "version": env!("CARGO_PKG_VERSION"), "routes": routes }))
}

#[derive(Deserialize)]
struct Search {
    route: String,
    text: String,
}

async fn search(
    State(board): State<Board>,
    Query(search): Query<Search>,
) -> Result<Json<Vec<SearchHit>>, Refused> {
    if search.text.len() > MAX_SEARCH_BYTES {
        let why = format!("an id or a key to search for has at most {MAX_SEARCH_BYTES} bytes");
        return Err(Refused(StatusCode::BAD_REQUEST, why));
    }
    Ok(Json(find(&board, &search.route)?.inspector.search(&search.text).await?))
}

#[derive(Deserialize)]
struct OfRoute {
    route: String,
}

async fn parked(
    State(board): State<Board>,
    Query(of): Query<OfRoute>,
) -> Result<Json<ParkedList>, Refused> {
    let admin = &find(&board, &of.route)?.admin;
    Ok(Json(admin.list_parked(&Selection::All, PARKED_SHOWN).await?))
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    Retry,
    RetryAll,
    Drop,
}

#[derive(Deserialize)]
struct Target {
    route: String,
    #[serde(default)]
    ids: Vec<String>,
}

async fn act(
    State(board): State<Board>,
    Path(action): Path<Action>,
    Json(Target { route, ids }): Json<Target>,
) -> Result<Json<Value>, Refused> {
    let (admin, named) = (&find(&board, &route)?.admin, format!("{ids:?}"));
    let (count, done) = match action {
        Action::Retry => (
            admin.retry_parked(&Selection::Ids(ids)).await?,
            format!("retry parked events {named}"),
        ),
        Action::RetryAll => {
            (admin.retry_parked(&Selection::All).await?, "retry all parked events".to_owned())
        }
        Action::Drop => (
            admin.drop_parked(&Selection::Ids(ids), false).await?,
            format!("drop parked events {named}"),
        ),
    };
    let span = tracing::info_span!("route", name = %route);
    span.in_scope(|| tracing::info!("the console was used to {done}"));
    Ok(Json(json!({ "count": count })))
}
