//! libpq's password file: lines of `host:port:database:user:password`, where the first match wins.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use secrecy::SecretString;

use super::{ConnectConfig, Host};

/// libpq calls its default socket directory `localhost`. Which one that is depends on its build.
const DEFAULT_SOCKET_DIRECTORIES: [&str; 3] = ["/var/run/postgresql", "/run/postgresql", "/tmp"];

/// As in libpq, a file that is missing or open to other users is no error: it gives no password.
pub(super) fn find_password(path: &Path, config: &ConnectConfig) -> Option<SecretString> {
    let metadata = fs::metadata(path).ok()?;
    if !metadata.is_file() || metadata.permissions().mode() & 0o077 != 0 {
        return None;
    }
    let host = match &config.host {
        Host::Tcp(name) => name,
        Host::Socket(path) if DEFAULT_SOCKET_DIRECTORIES.map(Path::new).contains(&&**path) => {
            "localhost"
        }
        Host::Socket(path) => path.to_str()?,
    };
    let wanted = [host, &config.port.to_string(), &config.database, &config.user];
    String::from_utf8_lossy(&fs::read(path).ok()?)
        .lines()
        .filter(|line| !line.starts_with('#'))
        .find_map(|line| password_if_matching(line, wanted))
        .filter(|password| !password.is_empty())
        .map(SecretString::from)
}

fn password_if_matching(mut line: &str, wanted: [&str; 4]) -> Option<String> {
    for wanted in wanted {
        let (field, rest) = split_field(line);
        if field != wanted && !line.starts_with("*:") {
            return None;
        }
        line = rest?;
    }
    Some(split_field(line).0)
}

/// The first field without its backslash escapes, and what follows its colon.
fn split_field(line: &str) -> (String, Option<&str>) {
    let mut field = String::new();
    let mut characters = line.chars();
    while let Some(character) = characters.next() {
        match character {
            ':' => return (field, Some(characters.as_str())),
            '\\' => field.push(characters.next().unwrap_or('\\')),
            _ => field.push(character),
        }
    }
    (field, None)
}
