//! Who may use the console, which shows payloads and can drop events.
//!
//! On loopback whoever can connect is trusted, but a page in their browser is not. Such a page can
//! send a request across sites, which the browser labels as such, or have its own host name resolve
//! to 127.0.0.1, which shows in `Host`. With a token, `Host` may be anything, as it is behind a
//! proxy. A browser remembers the token, so requests across sites are refused then too.

use std::net::IpAddr;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};

use crate::failure::Failure;

const MIN_TOKEN_CHARS: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Loopback,
    /// Its hash, so that the time a comparison takes says nothing of the token.
    Token([u8; 32]),
    /// Others can connect, and there is no token.
    Closed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Refusal {
    Closed,
    WrongToken,
    ForeignHost,
    CrossSite,
}

impl Access {
    pub(super) fn new(address: IpAddr, token: Option<&str>) -> Result<Self, Failure> {
        // One that was read from a file may end in a line break.
        match token.map(str::trim) {
            Some(token) if token.chars().count() < MIN_TOKEN_CHARS => Err(Failure::usage(
                format_args!("the console's token has fewer than {MIN_TOKEN_CHARS} characters"),
                "make one with `openssl rand -hex 16`",
            )),
            Some(token) => Ok(Self::Token(Sha256::digest(token).into())),
            None if address.to_canonical().is_loopback() => Ok(Self::Loopback),
            None => Ok(Self::Closed),
        }
    }

    fn judge(self, method: &Method, path: &str, headers: &HeaderMap) -> Result<(), Refusal> {
        let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
        let host = text("host").unwrap_or_default();
        // A link in an alert or a dashboard may lead to the page.
        let is_visit =
            method == Method::GET && path == "/" && text("sec-fetch-dest") == Some("document");
        let is_cross_site = match (text("sec-fetch-site"), text("origin")) {
            (Some(site), _) => !matches!(site, "same-origin" | "none"),
            (None, Some(origin)) => origin.split_once("://").is_none_or(|(_, from)| from != host),
            (None, None) => false,
        };
        let shown =
            || text("authorization").and_then(token_of).map(|token| Sha256::digest(token).into());
        match self {
            Self::Closed => Err(Refusal::Closed),
            _ if is_cross_site && !is_visit => Err(Refusal::CrossSite),
            Self::Loopback if !is_loopback_name(host) => Err(Refusal::ForeignHost),
            Self::Token(hash) if shown() != Some(hash) => Err(Refusal::WrongToken),
            _ => Ok(()),
        }
    }
}

pub(super) async fn guard(State(access): State<Access>, request: Request, next: Next) -> Response {
    let why = match access.judge(request.method(), request.uri().path(), request.headers()) {
        Ok(()) => return next.run(request).await,
        Err(Refusal::WrongToken) => {
            let challenge =
                [(header::WWW_AUTHENTICATE, r#"Basic realm="postroom", charset="UTF-8""#)];
            let why =
                "The console needs its token: as the password of any user, or as a bearer token.\n";
            return (StatusCode::UNAUTHORIZED, challenge, why).into_response();
        }
        Err(Refusal::Closed) => {
            "On this address the console needs a token: set POSTROOM_CONSOLE_TOKEN.\n"
        }
        Err(Refusal::ForeignHost) => {
            "Open the console as localhost, or set POSTROOM_CONSOLE_TOKEN.\n"
        }
        Err(Refusal::CrossSite) => "The console takes no requests from other sites.\n",
    };
    (StatusCode::FORBIDDEN, why).into_response()
}

fn token_of(authorization: &str) -> Option<String> {
    let (scheme, credentials) = authorization.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(credentials.to_owned()),
        "basic" => {
            let pair = String::from_utf8(BASE64_STANDARD.decode(credentials).ok()?).ok()?;
            Some(pair.split_once(':')?.1.to_owned())
        }
        _ => None,
    }
}

/// The port may be another, as it is through a tunnel.
fn is_loopback_name(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse::<IpAddr>().is_ok_and(|address| address.to_canonical().is_loopback())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOKEN: &str = "0123456789abcdef";

    fn judge(address: &str, token: Option<&str>, request: &str) -> Result<(), Refusal> {
        let mut lines = request.split('|');
        let (method, path) = lines.next().unwrap().split_once(' ').unwrap();
        let header = |line: &str| {
            let (name, value) = line.split_once(": ").unwrap();
            (name.parse().unwrap(), value.parse().unwrap())
        };
        let access = Access::new(address.parse().unwrap(), token).unwrap();
        access.judge(&method.parse().unwrap(), path, &lines.map(header).collect())
    }

    #[test]
    fn off_loopback_nothing_opens_without_the_token() {
        let right = format!("GET /|host: relay.example|authorization: Bearer {TOKEN}");
        for address in ["0.0.0.0", "::", "192.0.2.1"] {
            assert_eq!(judge(address, None, "GET /|host: localhost"), Err(Refusal::Closed));
            assert_eq!(judge(address, None, &right), Err(Refusal::Closed));
            assert_eq!(judge(address, Some(TOKEN), &right), Ok(()));
            for wrong in
                ["GET /|host: localhost", &right[..right.len() - 1], "GET /|authorization: Basic !"]
            {
                assert_eq!(judge(address, Some(TOKEN), wrong), Err(Refusal::WrongToken));
            }
        }
    }

    #[test]
    fn on_loopback_only_loopback_names_are_served() {
        let as_host = |host| judge("::1", None, &format!("GET /|host: {host}"));
        for host in ["localhost", "LOCALHOST:1", "127.0.0.1:8150", "[::1]:8150"] {
            assert_eq!(as_host(host), Ok(()));
        }
        for host in ["rebound.example", "localhost.example:8150", "127.0.0.1.example", ""] {
            assert_eq!(as_host(host), Err(Refusal::ForeignHost));
        }
    }

    #[test]
    fn another_site_may_link_to_the_page_and_do_nothing_else() {
        let from =
            |request: &str| judge("127.0.0.1", None, &format!("{request}|host: localhost:1"));
        assert_eq!(from("GET /|sec-fetch-site: cross-site|sec-fetch-dest: document"), Ok(()));
        assert_eq!(from("POST /api/parked/drop|origin: http://localhost:1"), Ok(()));
        for request in [
            "GET /|sec-fetch-site: cross-site|sec-fetch-dest: iframe",
            "GET /api/search|sec-fetch-site: cross-site|sec-fetch-dest: document",
            "POST /api/parked/drop|sec-fetch-site: same-site",
            "POST /api/parked/drop|origin: http://localhost:2",
            "POST /api/parked/drop|origin: null",
        ] {
            assert_eq!(from(request), Err(Refusal::CrossSite), "{request}");
        }
    }
}
