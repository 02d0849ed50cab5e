//! libpq's TLS settings, and the files in `~/.postgresql` that stand in for them.
//!
//! libpq passes over a file that was named but is missing. Here that is an error.

use std::path::{Path, PathBuf};

use postroom_tls::{File, NameCheck, Roots, Settings, Version};

use super::ConfigError;
use super::parameters::Parameters;

/// Whether to use TLS. What it then trusts is in [`ConnectConfig::tls`](super::ConnectConfig).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Encryption {
    Never,
    /// Without TLS if the server lacks it, if the handshake fails, or if pg_hba.conf refuses it.
    Preferred,
    Required,
    /// Required, and begun without asking, which takes PostgreSQL 17.
    Direct,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum SslMode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

const MODES: [(&str, SslMode); 6] = [
    ("disable", SslMode::Disable),
    // It differs only in which of the two ways is tried first.
    ("allow", SslMode::Prefer),
    ("prefer", SslMode::Prefer),
    ("require", SslMode::Require),
    ("verify-ca", SslMode::VerifyCa),
    ("verify-full", SslMode::VerifyFull),
];

/// rustls has none before 1.2, so an older one can only be a minimum.
const VERSIONS: [(&str, Version); 4] = [
    ("TLSv1.2", Version::Tls12),
    ("TLSv1.3", Version::Tls13),
    ("TLSv1", Version::Tls12),
    ("TLSv1.1", Version::Tls12),
];

pub(super) fn resolve(
    given: &Parameters,
    is_socket: bool,
    env: &dyn Fn(&str) -> Option<String>,
) -> Result<(Encryption, Settings), ConfigError> {
    let mode = mode(given, env)?;
    if is_socket {
        given.refuse(
            "requirepeer",
            "leave it out, and let the folder's permissions guard the socket",
        )?;
    }
    if is_socket || mode == SslMode::Disable {
        return Ok((Encryption::Never, Settings::default()));
    }
    given.refuse("sslcrldir", "join the folder's lists in one file, and name that in sslcrl")?;
    given.refuse("sslpassword", "decrypt the key with `openssl pkey`, and name that in sslkey")?;
    let is_direct = given.one_of("sslnegotiation", &[("postgres", false), ("direct", true)])?;
    if is_direct == Some(true) && mode == SslMode::Prefer {
        return Err(ConfigError::new(
            format!("{}=direct can't fall back to no TLS", given.name_of("sslnegotiation")),
            "set sslmode to require, verify-ca or verify-full",
        ));
    }

    let folder = env("HOME").map(|home| PathBuf::from(home).join(".postgresql"));
    let file = |keyword: &'static str, usual_name: &str| match given.get(keyword) {
        Some(path) => Some(File::given(given.name_of(keyword), path)),
        None => folder.as_deref().map(|folder: &Path| File {
            is_optional: true,
            ..File::given(keyword, folder.join(usual_name))
        }),
    };
    let roots = match file("sslrootcert", "root.crt") {
        Some(file) if file.path == Path::new("system") => Roots::System,
        Some(file) if mode < SslMode::VerifyCa => Roots::File(file),
        None if mode < SslMode::VerifyCa => Roots::Any,
        Some(file) if !file.is_optional || file.path.exists() => {
            Roots::File(File { is_optional: false, ..file })
        }
        _ => {
            return Err(ConfigError::new(
                "sslmode asks to verify the server, but there is no sslrootcert and no \
                 ~/.postgresql/root.crt",
                "name your authority's file in sslrootcert; for a public authority, set \
                 sslrootcert=system and sslmode=verify-full",
            ));
        }
    };
    let offers_certificate = given.one_of("sslcertmode", &[("allow", true), ("disable", false)])?;
    let certificate =
        file("sslcert", "postgresql.crt").filter(|_| offers_certificate != Some(false));
    let oldest = given.one_of("ssl_min_protocol_version", &VERSIONS)?.unwrap_or(Version::Tls12);
    let newest = given.one_of("ssl_max_protocol_version", &VERSIONS[..2])?;
    let settings = Settings {
        // As in libpq, revocation lists go with a file of roots.
        crl: file("sslcrl", "root.crl").filter(|_| matches!(roots, Roots::File(_))),
        roots,
        name_check: if mode == SslMode::VerifyFull { NameCheck::AsLibpq } else { NameCheck::None },
        certificate,
        key: file("sslkey", "postgresql.key"),
        versions: oldest..=newest.unwrap_or(Version::Tls13),
        sends_name: given.one_of("sslsni", &[("1", true), ("0", false)])?.unwrap_or(true),
        protocol: (is_direct == Some(true)).then_some("postgresql"),
    };
    refuse_what_has_no_effect(given, &settings)?;
    let encryption = match mode {
        _ if is_direct == Some(true) => Encryption::Direct,
        SslMode::Prefer => Encryption::Preferred,
        _ => Encryption::Required,
    };
    Ok((encryption, settings))
}

fn mode(given: &Parameters, env: &dyn Fn(&str) -> Option<String>) -> Result<SslMode, ConfigError> {
    let old_demand = env("PGREQUIRESSL").filter(|value| value.starts_with('1'));
    let mode = given.one_of("sslmode", &MODES)?.or(old_demand.map(|_| SslMode::Require));
    match (mode, given.get("sslrootcert")) {
        (None | Some(SslMode::VerifyFull), Some("system")) => Ok(SslMode::VerifyFull),
        (Some(_), Some("system")) => Err(ConfigError::new(
            "sslrootcert=system needs sslmode=verify-full, since a public authority will sign \
             anyone's certificate",
            "set sslmode=verify-full, or name your own authority's file in sslrootcert",
        )),
        (mode, _) => Ok(mode.unwrap_or(SslMode::Prefer)),
    }
}

fn refuse_what_has_no_effect(given: &Parameters, settings: &Settings) -> Result<(), ConfigError> {
    let is_there = |file: &File| !file.is_optional || file.path.exists();
    let has_root_file = matches!(&settings.roots, Roots::File(file) if is_there(file));
    if given.get("sslcrl").is_some() && !has_root_file {
        return Err(ConfigError::new(
            format!("{} has no effect without a file of roots", given.name_of("sslcrl")),
            "name the authority's file in sslrootcert",
        ));
    }
    let lacks_certificate = !settings.certificate.as_ref().is_some_and(is_there);
    if given.get("sslkey").is_some() && lacks_certificate && given.get("sslcertmode").is_none() {
        return Err(ConfigError::new(
            format!("{} is given without a client certificate", given.name_of("sslkey")),
            "name the certificate's file in sslcert",
        ));
    }
    if settings.versions.is_empty() {
        return Err(ConfigError::new(
            "ssl_min_protocol_version is above ssl_max_protocol_version",
            "leave one of them out",
        ));
    }
    Ok(())
}
