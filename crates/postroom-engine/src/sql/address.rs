//! Where a database is.

use std::fmt;
use std::path::PathBuf;

use postroom::Dialect;
use postroom_pgwal::ConnectConfig;

use super::Pool;
use super::dialect::{mysql, postgres, sqlite};
use crate::Result;
use crate::client::Options;
use crate::client::url::SecretUrl;

#[derive(Clone)]
pub(crate) enum Address {
    Postgres(Box<ConnectConfig>),
    MySql(Box<mysql::Config>),
    Sqlite(PathBuf),
    /// The service's own.
    Pool(Pool),
}

impl Address {
    pub(crate) const FORMS: &str =
        "postgres://USER@HOST/DATABASE, mysql://USER@HOST/DATABASE or sqlite://FILE";

    /// `None` if the URL is not a database's.
    pub(crate) fn parse(url: &SecretUrl, options: &Options) -> Result<Option<Self>> {
        url.refuse_stray_secret()?;
        Ok(Some(match url.split() {
            ("postgres" | "postgresql", _) => {
                Self::Postgres(Box::new(postgres::resolve(url, options)?))
            }
            ("mysql" | "mariadb", _) => {
                Self::MySql(Box::new(mysql::Config::resolve(url, options)?))
            }
            ("sqlite", path) => {
                options.require_none("SQLite")?;
                Self::Sqlite(sqlite::path(path)?)
            }
            _ => return Ok(None),
        }))
    }

    /// The dialect that a scheme alone, such as `postgres`, stands for.
    pub(crate) fn dialect_named(word: &str) -> Option<Dialect> {
        match word {
            "postgres" | "postgresql" => Some(Dialect::Postgres),
            "mysql" | "mariadb" => Some(Dialect::MySql),
            "sqlite" => Some(Dialect::Sqlite),
            _ => None,
        }
    }

    pub(crate) fn dialect(&self) -> Dialect {
        match self {
            Self::Postgres(_) => Dialect::Postgres,
            Self::MySql(_) => Dialect::MySql,
            Self::Sqlite(_) => Dialect::Sqlite,
            Self::Pool(pool) => pool.dialect(),
        }
    }

    /// The settings for a replication connection, if one can be made to it.
    pub(crate) fn replication(&self) -> Option<&ConnectConfig> {
        match self {
            Self::Postgres(config) => Some(config),
            Self::MySql(_) | Self::Sqlite(_) | Self::Pool(_) => None,
        }
    }

    /// Whether it is a file that [`Database::connect_or_create`](super::Database) would create.
    pub(crate) fn is_missing_file(&self) -> bool {
        matches!(self, Self::Sqlite(file) if !file.exists())
    }

    /// What tells this database from others, whoever connects and from whichever folder.
    pub(crate) fn identity(&self) -> String {
        if let Self::Sqlite(path) = self {
            return Self::Sqlite(std::path::absolute(path).unwrap_or(path.clone())).to_string();
        }
        let shown = self.to_string();
        match (shown.split_once("://"), shown.split_once('@')) {
            (Some((scheme, _)), Some((_, place))) => format!("{scheme}://{place}"),
            _ => shown,
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Postgres(config) => config.fmt(f),
            Self::MySql(config) => config.fmt(f),
            Self::Sqlite(path) => write!(f, "sqlite://{}", path.display()),
            Self::Pool(_) => f.write_str("the service's database"),
        }
    }
}
