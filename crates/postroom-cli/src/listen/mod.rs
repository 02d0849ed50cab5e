//! `--listen`: health, metrics and the console, on one address.

mod access;
mod board;
mod console;
mod metrics;
mod search;
mod watched;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::process::ExitCode;
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use clap::Args;
use postroom_engine::Route;
use postroom_engine::cli::Monitor;
use tokio::net::TcpListener;

use self::access::Access;
use self::board::Board;
pub(crate) use self::board::LiveBoard;
use crate::failure::Failure;
use crate::signals::{StopSignals, catch_hangups};

const CONSOLE_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 8150);

#[derive(Args, Default)]
#[command(next_help_heading = "Watching")]
pub(crate) struct ListenArgs {
    /// Serve /metrics, /healthz, /readyz and the console here, such as 127.0.0.1:8150
    #[arg(long, value_name = "HOST:PORT", env = "POSTROOM_LISTEN", value_parser = parse_address)]
    listen: Option<SocketAddr>,
    /// The console's password; without one it opens only on a loopback address
    #[arg(long, value_name = "TOKEN", env = "POSTROOM_CONSOLE_TOKEN", hide_env_values = true)]
    console_token: Option<String>,
}

fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let numeric = text.strip_prefix("localhost:").map(|port| format!("127.0.0.1:{port}"));
    let address = numeric.as_deref().unwrap_or(text).parse();
    address.map_err(|_| "give an IP address and a port, such as 127.0.0.1:8150 or 0.0.0.0:8150")
}

/// Serves in the background for as long as the process lives, if an address was given.
pub(crate) async fn beside_relays(
    args: &ListenArgs,
    routes: Vec<(Route, Option<Arc<Monitor>>)>,
) -> Result<Option<LiveBoard>, Failure> {
    let Some(address) = args.listen else { return Ok(None) };
    start(address, args, routes).await.map(Some)
}

/// `postroom console`, which shows routes that run elsewhere, or nowhere.
pub(crate) async fn alone(
    args: &ListenArgs,
    load: impl Fn() -> Result<Vec<Route>, Failure>,
) -> Result<ExitCode, Failure> {
    let (mut signals, mut hangups) = (StopSignals::catch()?, catch_hangups()?);
    let load = || load().map(|routes| routes.into_iter().map(|route| (route, None)).collect());
    let board = start(args.listen.unwrap_or(CONSOLE_ADDRESS), args, load()?).await?;
    loop {
        tokio::select! {
            () = signals.next() => return Ok(ExitCode::SUCCESS),
            _ = hangups.recv() => match load().and_then(|routes| board.show(routes)) {
                Ok(()) => tracing::info!("reloaded the routes"),
                Err(failure) => failure.within("cannot reload, so nothing has changed").log(),
            },
        }
    }
}

async fn start(
    address: SocketAddr,
    args: &ListenArgs,
    routes: Vec<(Route, Option<Arc<Monitor>>)>,
) -> Result<LiveBoard, Failure> {
    let access = Access::new(address.ip(), args.console_token.as_deref())?;
    let board = LiveBoard::default();
    board.show(routes)?;
    let listener = TcpListener::bind(address).await.map_err(|error| {
        let failure = Failure::from(error).within(format_args!("cannot listen on {address}"));
        failure.with_fix("pass --listen with a free port, on an address of this machine")
    })?;
    let address = listener.local_addr()?;
    match access {
        Access::Closed => tracing::info!(
            "listening on http://{address}/ for health and metrics; the console needs POSTROOM_CONSOLE_TOKEN"
        ),
        _ => tracing::info!("listening on http://{address}/ for the console, health and metrics"),
    }
    let app = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(scrape))
        .merge(console::router(access))
        .with_state(board.clone());
    tokio::spawn(axum::serve(listener, app).into_future());
    Ok(board)
}

/// Anyone may ask, so it gives no cause.
async fn readiness(State(board): State<Board>) -> impl IntoResponse {
    let (mut status, mut text) = (StatusCode::OK, String::new());
    for watched in board.iter() {
        let activity = watched.activity();
        text += &format!("{}: {}\n", watched.name(), activity.word());
        if !activity.is_ready() {
            status = StatusCode::SERVICE_UNAVAILABLE;
        }
    }
    (status, text)
}

async fn scrape(State(board): State<Board>) -> impl IntoResponse {
    let text = metrics::render(board).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR);
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text)
}
