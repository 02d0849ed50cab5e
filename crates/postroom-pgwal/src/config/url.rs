//! libpq's URLs: `postgres://[user[:password]@][host][:port][,…][/dbname][?key=value&…]`.
//!
//! A general URL parser won't do: it refuses an empty host after a user, and cuts at `#`.
//!
//! An unescaped `@` or `/` in a password spills the rest of it into the host, the database or the
//! query, from where it would reach messages and logs. The `@` that was meant to end the password
//! then turns up later than it should, so such a URL is refused without quoting any of it.

use percent_encoding::percent_decode_str;

use super::ConfigError;
use super::parameters::{Parameters, keyword, nearest_keyword};

pub(super) const FORM_HELP: &str = "write the URL as postgres://user:password@host:5432/database";

const ESCAPE_HELP: &str = "in a user, password or database name, write @ as %40, / as %2F, \
                           ? as %3F, # as %23, & as %26 and % as %25; or put the password in \
                           PGPASSWORD";

/// Also returns whether it is JDBC's. SQLAlchemy's names a driver, as in `postgresql+psycopg://`.
pub(super) fn parse(url: &str) -> Result<(Parameters, bool), ConfigError> {
    let jdbc = url.strip_prefix("jdbc:");
    let (scheme, rest) = split(jdbc.unwrap_or(url), ':');
    let rest = match rest.strip_prefix("//") {
        _ if !["postgres", "postgresql", "postgis"].contains(&split(scheme, '+').0) => None,
        None if jdbc.is_some() => Some(format!("/{}", rest.trim_start_matches('/'))),
        rest => rest.map(str::to_owned),
    };
    let rest = &rest.ok_or_else(|| {
        ConfigError::new("the URL starts with neither postgres:// nor postgresql://", FORM_HELP)
    })?;
    let (credentials, rest) = split_credentials(rest);
    let (user, password) = split(credentials, ':');
    let (location, query) = split(rest, '?');
    if location.contains('@') {
        return Err(unescaped());
    }

    let mut parameters = Parameters::default();
    let (authority, dbname) = split(location, '/');
    // The query goes first, because a spilled password is found out there.
    let pairs = query_pairs(query)?;
    let places = authority.split(',').map(split_port).collect::<Result<Vec<_>, _>>()?;
    let (hosts, ports): (Vec<_>, Vec<_>) = places.into_iter().unzip();
    let has_port = ports.iter().any(|port| !port.is_empty());
    let (hosts, ports) = (hosts.join(","), if has_port { ports.join(",") } else { String::new() });
    let parts = [
        ("user", user),
        ("password", password),
        ("host", &hosts),
        ("port", &ports),
        ("dbname", dbname),
    ];
    for (key, value) in parts.into_iter().filter(|(_, value)| !value.is_empty()) {
        parameters.set(key, &decode(value)?)?;
    }
    // JDBC and SQLAlchemy encode them as a form is.
    let space = if jdbc.is_some() || scheme.contains('+') { " " } else { "+" };
    for (key, value) in pairs {
        parameters.set(key, &decode(&value.replace('+', space))?)?;
    }
    Ok((parameters, jdbc.is_some()))
}

fn split(text: &str, separator: char) -> (&str, &str) {
    text.split_once(separator).unwrap_or((text, ""))
}

fn split_credentials(text: &str) -> (&str, &str) {
    // In `host?user=me@example.com`, the `@` belongs to the query.
    let has_query = |text| keyword(split(split(text, '?').1, '=').0).is_some();
    match text.split_once('@') {
        Some((before, after)) if !before.contains('/') && !has_query(before) => (before, after),
        _ => ("", text),
    }
}

fn split_port(authority: &str) -> Result<(&str, &str), ConfigError> {
    let parts = match authority.strip_prefix('[') {
        Some(bracketed) => bracketed.split_once(']').and_then(|(address, after)| match after {
            "" => Some((address, "")),
            _ => Some((address, after.strip_prefix(':')?)),
        }),
        None => Some(split(authority, ':')).filter(|(_, port)| !port.contains(':')),
    };
    parts.ok_or_else(|| {
        ConfigError::new(
            "the URL's host and port can't be told apart",
            "write them as host:5432, with an IPv6 address in brackets: [::1]:5432",
        )
    })
}

/// Values are left encoded. An unknown key is passed on only if it is safe to quote.
fn query_pairs(query: &str) -> Result<Vec<(&str, &str)>, ConfigError> {
    let mut pairs = Vec::new();
    let mut follows_password = false;
    let mut rest = query;
    while !rest.is_empty() {
        let (pair, after) = split(rest, '&');
        let (key, value) = split(pair, '=');
        let is_known = keyword(key).is_some() && pair.contains('=');
        let is_misspelt = || pair.contains('=') && nearest_keyword(key).is_some();
        match pair {
            "" => {}
            "ssl" => pairs.push(("ssl", "true")),
            _ if is_known => pairs.push((key, value)),
            _ if rest.contains('@') || (follows_password && !is_misspelt()) => {
                return Err(unescaped());
            }
            _ if pair.contains('=') => pairs.push((key, value)),
            _ => {
                return Err(ConfigError::new(
                    "an option in the URL has no value",
                    "write options as ?sslmode=require&connect_timeout=10",
                ));
            }
        }
        follows_password |= key.ends_with("password");
        rest = after;
    }
    Ok(pairs)
}

fn decode(text: &str) -> Result<String, ConfigError> {
    let is_escape = |after_percent: &str| {
        after_percent.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2
    };
    if !text.split('%').skip(1).all(is_escape) {
        return Err(ConfigError::new("the URL has a % that starts no escape", ESCAPE_HELP));
    }
    match percent_decode_str(text).decode_utf8() {
        Ok(text) => Ok(text.into_owned()),
        Err(_) => Err(ConfigError::new("the URL has % escapes that are not UTF-8", ESCAPE_HELP)),
    }
}

fn unescaped() -> ConfigError {
    ConfigError::new(
        "the URL is malformed, perhaps by a special character in its password",
        ESCAPE_HELP,
    )
}
