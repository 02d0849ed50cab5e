//! What, besides its text, decides a statement's meaning.

use postroom_model::mysql::Flavor;

use crate::TableName;

/// The bits of `sql_mode` that matter here, as a query event has them.
pub mod sql_mode {
    pub const REAL_AS_FLOAT: u64 = 1;
    pub const ANSI_QUOTES: u64 = 1 << 2;
    pub const ORACLE: u64 = 1 << 9;
    pub const MAXDB: u64 = 1 << 12;
    pub const NO_BACKSLASH_ESCAPES: u64 = 1 << 20;
    pub const STRICT_TRANS_TABLES: u64 = 1 << 21;
    pub const STRICT_ALL_TABLES: u64 = 1 << 22;
    /// MariaDB's. MySQL has another use for this bit.
    pub const EMPTY_STRING_IS_NULL: u64 = 1 << 32;
}

/// A setting that is `None` is unknown, and a statement that depends on it is not understood.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Context {
    pub flavor: Flavor,
    /// Of the server that ran the statement, as in versioned comments: 80402, 101106.
    pub version: u32,
    pub default_database: Option<String>,
    pub sql_mode: u64,
    pub explicit_defaults_for_timestamp: Option<bool>,
    /// What a new database gets.
    pub server_charset: Option<String>,
    /// What a new table gets.
    pub default_engine: String,
    /// Whether the setting is 1 or 2. Databases and tables are then named in lower case.
    pub lower_case_table_names: bool,
    /// The event's `LOG_EVENT_THREAD_SPECIFIC_F`: a name in it may mean a temporary table.
    pub is_thread_specific: bool,
}

impl Context {
    pub fn new(flavor: Flavor, version: u32) -> Self {
        Self {
            flavor,
            version,
            default_database: None,
            sql_mode: 0,
            explicit_defaults_for_timestamp: None,
            server_charset: None,
            default_engine: "innodb".to_owned(),
            lower_case_table_names: false,
            is_thread_specific: false,
        }
    }

    /// From the text of `VERSION()`, such as `8.4.2` or `10.11.6-MariaDB-log`.
    pub fn for_server(version: &str) -> Option<Self> {
        let flavor = if version.contains("MariaDB") { Flavor::MariaDb } else { Flavor::MySql };
        // MariaDB 10 puts this before its version in a handshake.
        let version = version.strip_prefix("5.5.5-").unwrap_or(version);
        let mut numbers = version.split(|c: char| !c.is_ascii_digit());
        let mut next = || numbers.next()?.parse::<u8>().ok().map(u32::from);
        Some(Self::new(flavor, next()? * 10_000 + next()? * 100 + next()?))
    }

    /// The name under which [`crate::Definitions`] holds that table.
    pub fn table_name(&self, database: &str, name: &str) -> TableName {
        TableName { database: self.fold_case(database), name: self.fold_case(name) }
    }

    /// The name under which [`crate::Definitions`] holds that database.
    pub fn fold_case(&self, name: &str) -> String {
        match self.lower_case_table_names {
            // By character, as the server does it: a final sigma is no special case.
            true => name.chars().filter_map(|c| c.to_lowercase().next()).collect(),
            false => name.to_owned(),
        }
    }

    pub(crate) fn has_mode(&self, any_of: u64) -> bool {
        self.sql_mode & any_of != 0
    }

    pub(crate) fn is_mariadb(&self) -> bool {
        self.flavor == Flavor::MariaDb
    }

    pub(crate) fn is_mysql_since(&self, version: u32) -> bool {
        !self.is_mariadb() && self.version >= version
    }

    pub(crate) fn is_mariadb_since(&self, version: u32) -> bool {
        self.is_mariadb() && self.version >= version
    }
}
