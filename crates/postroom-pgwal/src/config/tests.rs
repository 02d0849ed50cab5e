use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use secrecy::ExposeSecret;

use super::*;

fn resolve(
    url: &str,
    options: &[(&str, &str)],
    env: &[(&str, &str)],
) -> Result<ConnectConfig, ConfigError> {
    let options: Vec<_> = options.iter().map(|&(key, value)| (key.into(), value.into())).collect();
    let lookup = |name: &str| env.iter().find(|pair| pair.0 == name).map(|pair| pair.1.to_owned());
    ConnectConfig::resolve(url, &options, &lookup)
}

fn config(url: &str) -> ConnectConfig {
    resolve(url, &[], &[]).unwrap()
}

fn password(config: &ConnectConfig) -> Option<&str> {
    config.password.as_ref().map(ExposeSecret::expose_secret)
}

#[test]
fn urls_are_read_as_libpq_reads_them() {
    for (url, expected) in [
        ("postgres://", "postgres://postgres@localhost:5432/postgres"),
        ("postgresql://u:p@h:6/db", "postgres://u@h:6/db"),
        ("postgresql+psycopg://u@h/db?prepared_statement_cache_size=0", "postgres://u@h:5432/db"),
        (
            "jdbc:postgresql://h/db?user=a+b&reWriteBatchedInserts=true",
            "postgres://a%20b@h:5432/db",
        ),
        ("jdbc:postgresql:db?user=u", "postgres://u@localhost:5432/db"),
        ("postgres://u@/db", "postgres://u@localhost:5432/db"),
        ("postgres://u@:6", "postgres://u@localhost:6/u"),
        ("postgres://u@[::1]:6/db", "postgres://u@[::1]:6/db"),
        ("postgres://u@a:1,b,[::1]:3/db", "postgres://u@a:1,b:5432,[::1]:3/db"),
        (
            "postgres://u@/db?host=a,b&port=6&target_session_attrs=primary",
            "postgres://u@a:6,b:6/db",
        ),
        ("postgres://u@%2Fvar%2Frun/db", "postgres://u@%2Fvar%2Frun:5432/db"),
        ("postgres://u@h/db?host=/dir&port=6&dbname=x", "postgres://u@%2Fdir:6/x"),
        ("postgres://h?user=me@corp&dbname=a+b%20c", "postgres://me%40corp@h:5432/a+b%20c"),
    ] {
        assert_eq!(config(url).to_string(), expected);
        assert_eq!(config(expected).to_string(), expected);
    }
    assert_eq!(config("postgres://[::1]").host, Host::Tcp("::1".into()));
    assert_eq!(config("postgres://%2Fdir").host, Host::Socket("/dir".into()));
    assert_eq!(password(&config("postgres://u:a%40b:c#d?e@h")), Some("a@b:c#d?e"));
}

#[test]
fn options_win_over_the_url_and_the_url_over_the_environment() {
    let env = [("PGHOST", "env"), ("PGPORT", "7"), ("PGUSER", "env"), ("PGPASSWORD", "pw")];
    let config = resolve("postgres://url@url/db", &[("user", "option")], &env).unwrap();
    assert_eq!(config.to_string(), "postgres://option@url:7/db");
    assert_eq!(password(&config), Some("pw"));

    let config = resolve("postgres://", &[], &[("USER", ""), ("LOGNAME", "me")]).unwrap();
    assert_eq!((config.user.as_str(), config.database.as_str()), ("me", "me"));
}

#[test]
fn sslmode_says_whether_to_encrypt() {
    for (query, expected) in [
        ("", Encryption::Preferred),
        ("sslmode=allow", Encryption::Preferred),
        ("ssl=true", Encryption::Required),
        ("ssl=require", Encryption::Required),
        ("sslmode=no-verify", Encryption::Required),
        ("sslaccept=strict", Encryption::Required),
        ("sslmode=require&sslnegotiation=direct", Encryption::Direct),
        ("sslrootcert=system", Encryption::Required),
        ("sslmode=verify-full&host=/dir", Encryption::Never),
    ] {
        assert_eq!(config(&format!("postgres://h?{query}")).encryption, expected, "{query}");
    }
}

#[test]
fn another_drivers_parameter_never_weakens_the_check() {
    for url in [
        "postgres://h?sslmode=verify-full&sslrootcert=ca.pem&ssl=true",
        "postgres://h?sslmode=require&sslaccept=strict",
        "jdbc:postgresql://h/db?ssl=true&sslrootcert=ca.pem",
        "jdbc:postgresql://h/db?ssl&sslfactory=org.postgresql.ssl.DefaultJavaSSLFactory",
    ] {
        assert_eq!(config(url).tls.name_check, postroom_tls::NameCheck::AsLibpq, "{url}");
    }
}

#[test]
fn a_schema_becomes_a_search_path_unless_a_pooler_may_refuse_it() {
    for (query, schema, options) in [
        ("schema=public", Some("public"), None),
        ("schema=My%20Shop", Some("My Shop"), Some(r#"-c search_path="My\ Shop""#)),
        ("schema=shop&pgbouncer=true", Some("shop"), None),
        ("currentSchema=a,b&options=--jit=off", None, Some("-c search_path=a,b --jit=off")),
    ] {
        let config = config(&format!("postgres://h?{query}"));
        assert_eq!((config.schema.as_deref(), config.options.as_deref()), (schema, options));
    }
}

#[test]
fn no_variable_that_limits_trust_is_ignored() {
    for (variable, host) in [
        ("PGSSLCRL", "h"),
        ("PGSSLCRLDIR", "h"),
        ("PGSSLKEY", "h"),
        ("PGSSLCERTMODE", "h"),
        ("PGSSLNEGOTIATION", "h"),
        ("PGSSLMINPROTOCOLVERSION", "h"),
        ("PGHOSTADDR", "h"),
        ("PGSERVICE", "h"),
        ("PGREQUIREAUTH", "h"),
        ("PGREQUIREPEER", "%2Fdir"),
    ] {
        let error = resolve(&format!("postgres://{host}"), &[], &[(variable, "x")]).unwrap_err();
        assert!(error.message.starts_with(variable), "{variable}: {error}");
    }
}

#[test]
fn mistakes_are_named() {
    for (url, expected) in [
        ("mysql://h", "postgres://"),
        ("postgres://h?ssl_mode=require", "did you mean \"sslmode\""),
        ("postgres://h?password=x&sslmod=require", "did you mean \"sslmode\""),
        ("postgres://h?zzz=1", "the options are: host, port"),
        ("postgres://h?sslmode", "no value"),
        ("postgres://h?sslmode=yes", "verify-full"),
        ("postgres://h?sslmode=require&sslrootcert=system", "needs sslmode=verify-full"),
        ("postgres://h?sslkey=k.pem", "sslcert"),
        ("postgres://h?sslmode=verify-ca", "no sslrootcert"),
        ("postgres://h?channel_binding=require&sslmode=disable", "needs TLS"),
        ("postgres://h?sslnegotiation=direct", "set sslmode to require"),
        ("postgres://h?keepalives_idle=5s", "whole number"),
        ("jdbc:postgresql://h/db?ssl=true", "no sslrootcert"),
        ("jdbc:postgresql://h/db?targetServerType=secondary", "targetServerType=secondary"),
        ("jdbc:postgresql://h/db?sslfactory=com.example.Own", "sslfactory="),
        ("postgres://h?target_session_attrs=standby", "target_session_attrs=standby"),
        ("postgres://h?connect_timeout=5s", "seconds"),
        ("postgres://?host=a,b&port=1,2,3", "3 ports are given for 2 hosts"),
        ("postgres://h:0", "1 to 65535"),
        ("postgres://::1/db", "brackets"),
        ("postgres://h/a%00", "zero byte"),
        ("postgres://h/100%", "%25"),
    ] {
        let ConfigError { message, help } = resolve(url, &[], &[]).unwrap_err();
        assert!(format!("{message} {help}").contains(expected), "{url}: {message} {help}");
    }
    let error = resolve("postgres://h", &[], &[("PGPORT", "x")]).unwrap_err();
    assert!(error.message.starts_with("PGPORT"));
}

#[test]
fn no_part_of_a_password_is_ever_shown() {
    const MARKS: [&str; 11] = ["", "@", "/", "#", "?", ":", "%", "&", "=", ",", "["];
    let mut urls = vec![
        "postgres://u:qqq".to_owned(),
        "host=h password=qqq".to_owned(),
        "postgres://h?password=qqq&qqq=qqq".to_owned(),
        "postgres://h?sslmode=require;password=qqq".to_owned(),
        "postgres://h/db&password=qqq".to_owned(),
        "postgres://h;PWD=qqq/db".to_owned(),
        "postgres://h/db?sslrootcert=ca.pem?password=qqq".to_owned(),
        "postgres://h/db?sslpassword=qqq&qqq=qqq".to_owned(),
    ];
    for start in ["qqq", "999"] {
        for (a, b) in MARKS.iter().flat_map(|a| MARKS.map(|b| (a, b))) {
            urls.extend(MARKS.map(|c| format!("postgres://u:{start}{a}qqq{b}qqq{c}qqq@h/db")));
        }
    }
    for url in urls {
        let shown = match resolve(&url, &[], &[]) {
            Ok(config) => format!("{config} {config:?}"),
            Err(error) => format!("{error:?}"),
        };
        assert!(!shown.contains("qqq") && !shown.contains("999"), "{url}: {shown}");
    }
}

#[test]
fn the_password_file_gives_its_first_match_if_it_is_private() {
    let home = tempfile::tempdir().unwrap();
    let path = home.path().join(".pgpass");
    let lines = "# comment\nh:6:*:u:other port\nh:*:db:u:a\\:b\\\\c\n\\:\\:1:*:*:*:six\n\
                 localhost:*:*:*:local\n*:*:*:u:any\n";
    fs::write(&path, lines).unwrap();
    let find = |url| {
        let config = resolve(url, &[], &[("HOME", home.path().to_str().unwrap())]).unwrap();
        password(&config).map(str::to_owned)
    };

    fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();
    for (url, expected) in [
        ("postgres://u@h/db", Some("a:b\\c")),
        ("postgres://u@[::1]/db", Some("six")),
        ("postgres://u@%2Ftmp/db", Some("local")),
        ("postgres://u@h/other", Some("any")),
        ("postgres://u:given@h/db", Some("given")),
        ("postgres://v@h/db", None),
    ] {
        assert_eq!(find(url).as_deref(), expected, "{url}");
    }

    fs::set_permissions(&path, Permissions::from_mode(0o644)).unwrap();
    assert_eq!(find("postgres://u@h/db"), None);
}
