//! The `database.*` options: how to connect.

use postroom_model::mysql::Flavor;

use super::Scope;
use crate::error::Result;

/// The `database.*` options. Any may be missing, since `--from` replaces them.
#[derive(Clone, Default)]
pub struct Database {
    /// `host`, `port`, `user` and `password`. PostgreSQL's others have libpq's names: `dbname`,
    /// `sslmode`, `sslrootcert`, `sslcert` and `sslkey`. MySQL's and MariaDB's is `ssl-mode`, with the
    /// values of the `mysql` client.
    pub parameters: Vec<(&'static str, String)>,
    /// `database.initial.statements`, for each SQL connection, before the session's own settings.
    pub initial_statements: Vec<String>,
}

impl Database {
    pub(super) fn read(options: &Scope<'_>, flavor: Option<Flavor>) -> Result<Self> {
        let options = options.scope("database");
        options.number::<u16>("port")?;
        let mut parameters =
            vec![("host", options.get("hostname")), ("password", options.raw("password"))];
        let others: &[&str] = if let Some(flavor) = flavor {
            parameters.push(("ssl-mode", read_ssl_mode(&options, flavor)?));
            &["port", "user"]
        } else {
            let modes = ["disable", "allow", "prefer", "require", "verify-ca", "verify-full"];
            parameters
                .push(("sslmode", options.choice("sslmode", &modes.map(|mode| (mode, mode)))?));
            &["port", "user", "dbname", "sslrootcert", "sslcert", "sslkey"]
        };
        parameters.extend(others.iter().map(|name| (*name, options.get(name))));
        // Two semicolons stand for one inside a statement.
        let statements = options.get("initial.statements").unwrap_or_default().replace(";;", "\0");
        let statements =
            statements.split(';').map(str::trim).filter(|statement| !statement.is_empty());
        Ok(Self {
            parameters: parameters
                .into_iter()
                .filter_map(|(name, value)| Some((name, value?.to_owned())))
                .collect(),
            initial_statements: statements.map(|statement| statement.replace('\0', ";")).collect(),
        })
    }
}

/// Either connector takes both spellings, as MariaDB's did in Debezium 2.
fn read_ssl_mode(options: &Scope<'_>, flavor: Flavor) -> Result<Option<&'static str>> {
    let modes = [
        ("disabled", "DISABLED"),
        ("disable", "DISABLED"),
        ("preferred", "PREFERRED"),
        ("required", "REQUIRED"),
        ("trust", "REQUIRED"),
        ("verify_ca", "VERIFY_CA"),
        ("verify-ca", "VERIFY_CA"),
        ("verify_identity", "VERIFY_IDENTITY"),
        ("verify-full", "VERIFY_IDENTITY"),
    ];
    let mode = options.choice("ssl.mode", &modes)?;
    let is_encrypted = mode.map_or(flavor == Flavor::MySql, |mode| mode != "DISABLED");
    for (store, fix) in [
        ("ssl.truststore", "--from-option ssl-ca=FILE"),
        ("ssl.keystore", "--from-option ssl-cert=FILE --from-option ssl-key=FILE"),
    ] {
        options.get(&format!("{store}.password"));
        if options.get(store).is_some() && is_encrypted {
            return Err(options
                .invalid(store, "postroom can't read Java's stores")
                .with_help(format!("export it as PEM, remove the option, and pass {fix}")));
        }
    }
    Ok(mode)
}
