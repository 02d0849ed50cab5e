//! The parameters of other drivers than libpq, so that an application's URL works as it is.

use super::ConfigError;
use super::parameters::Parameters;

/// Other names for libpq's keywords.
const ALIASES: [(&str, &str); 9] = [
    ("ApplicationName", "application_name"),
    ("channelBinding", "channel_binding"),
    ("connectTimeout", "connect_timeout"),
    ("currentSchema", "search_path"),
    ("gssEncMode", "gssencmode"),
    ("loginTimeout", "connect_timeout"),
    ("sslMode", "sslmode"),
    ("sslNegotiation", "sslnegotiation"),
    ("username", "user"),
];

/// These say where to connect, whom to trust or where the tables are.
const HEEDED: [&str; 7] =
    ["pgbouncer", "schema", "search_path", "ssl", "sslaccept", "sslfactory", "targetServerType"];

/// These tune a driver's own pool, caches and types.
const IGNORED: &str = "assumeMinServerVersion autosave binaryTransfer charSet charset client_encoding \
    connection_limit default_query_exec_mode defaultRowFetchSize encoding fallback_application_name \
    hostRecheckSeconds load_balance_hosts loadBalanceHosts loggerLevel max_connection_lifetime \
    max_idle_connection_lifetime pool pool_health_check_period pool_max_conn_idle_time \
    pool_max_conn_lifetime pool_max_conns pool_min_conns pool_size pool_timeout preferQueryMode \
    prepared_statement_cache_size prepared_statements preparedStatementCacheQueries \
    preparedStatementCacheSizeMiB prepareThreshold reaping_frequency reconnect reWriteBatchedInserts \
    serverVersion socket_timeout socketTimeout statement-cache-capacity statement_cache_capacity \
    statement_cache_size stringtype supa tcpKeepAlive uselibpqcompat";

const JAVA_TRUSTS_ANY: &str = "org.postgresql.ssl.NonValidatingFactory";
const JAVA_TRUSTS_SYSTEM: &str = "org.postgresql.ssl.DefaultJavaSSLFactory";
const JAVA_AS_LIBPQ: &str = "org.postgresql.ssl.LibPQFactory";

/// The name under which the parameter is kept.
pub(super) fn keyword(key: &str) -> Option<&'static str> {
    let alias = ALIASES.iter().find(|(alias, _)| *alias == key).map(|(_, keyword)| *keyword);
    alias.or_else(|| HEEDED.into_iter().chain(IGNORED.split_whitespace()).find(|name| *name == key))
}

/// Says in libpq's keywords what the others say about the server and about TLS.
pub(super) fn translate(given: &mut Parameters, is_jdbc: bool) -> Result<(), ConfigError> {
    given.one_of("targetServerType", &[("any", ()), ("primary", ()), ("master", ())])?;
    let factories = [JAVA_TRUSTS_ANY, JAVA_TRUSTS_SYSTEM, JAVA_AS_LIBPQ];
    let factory = given.one_of("sslfactory", &factories.map(|name| (name, name)))?;
    let is_strict =
        given.one_of("sslaccept", &[("strict", true), ("accept_invalid_certs", false)])?;

    let implied = match (given.get("ssl"), given.get("sslmode")) {
        _ if is_strict == Some(true) => Some("verify-full"),
        (None | Some("false" | "0"), _) => None,
        (Some(_), Some(_)) if is_jdbc => None,
        (Some(_), None) if is_jdbc && factory != Some(JAVA_TRUSTS_ANY) => Some("verify-full"),
        (Some(_), Some("verify-ca" | "verify-full")) => None,
        (Some("true" | "1"), _) => Some("require"),
        (mode, _) => mode,
    };
    if let Some(mode) = implied.map(str::to_owned) {
        given.set("sslmode", &mode)?;
    }
    if given.get("sslmode") == Some("no-verify") {
        given.set("sslmode", "require")?;
    }
    let trusts_system = is_strict == Some(true)
        || factory == Some(JAVA_TRUSTS_SYSTEM) && given.get("sslmode") != Some("disable");
    if trusts_system && given.get("sslrootcert").is_none() {
        given.set("sslmode", "verify-full")?;
        given.set("sslrootcert", "system")?;
    }
    Ok(())
}

/// The schema of tables that are named without one. Prisma gives a name, and others a search path.
pub(super) fn schema(given: &Parameters) -> Option<String> {
    let is_a_name = |path: &&str| path.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let only = given.get("search_path").filter(is_a_name).map(str::to_ascii_lowercase);
    given.get("schema").map(str::to_owned).or(only)
}

/// The session's options, with a search path for the user's own SQL. A pooler would refuse one.
pub(super) fn options(given: &Parameters) -> Option<String> {
    let quoted = given.get("schema").map(crate::quote::identifier);
    let path = quoted.as_deref().or(given.get("search_path"));
    let is_wanted = match schema(given) {
        Some(schema) => schema != "public" && given.get("pgbouncer") != Some("true"),
        None => true,
    };
    let setting = path
        .filter(|_| is_wanted)
        .map(|path| format!("-c search_path={}", path.replace('\\', r"\\").replace(' ', r"\ ")));
    let all = Vec::from_iter(setting.as_deref().into_iter().chain(given.get("options")));
    (!all.is_empty()).then(|| all.join(" "))
}
