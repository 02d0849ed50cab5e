//! Where to connect and how, resolved as libpq would from a URL, options and the environment.
//!
//! The SQL driver's connections are made from the same [`ConnectConfig`], so it holds no setting
//! that the driver would read differently: libpq's special cases are all settled here.

mod foreign;
mod keepalive;
mod parameters;
mod passfile;
#[cfg(test)]
mod tests;
mod tls;
mod url;

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use secrecy::SecretString;

pub use self::keepalive::Keepalive;
use self::parameters::Parameters;
pub use self::tls::Encryption;

const DEFAULT_PORT: u16 = 5432;
const RESERVED: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'/').add(b':').add(b'?').add(b'@');
const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Stands in for libpq's "wait for ever", and can still be added to a clock's reading.
const LONGEST_CONNECT_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Host {
    /// A name or an IP address; IPv6 without brackets.
    Tcp(String),
    /// The directory that holds the server's Unix socket.
    Socket(PathBuf),
}

/// Neither `Debug` nor `Display` shows the password.
#[derive(Debug, Clone)]
pub struct ConnectConfig {
    pub host: Host,
    pub port: u16,
    pub user: String,
    pub password: Option<SecretString>,
    /// Where the password was found, if in a file. Each login reads that anew.
    pub password_file: Option<PathBuf>,
    /// Whether the server must prove, by the password, that TLS ends at it.
    pub binds_channel: bool,
    pub database: String,
    /// That of tables which are named without one, if the URL gives it.
    pub schema: Option<String>,
    pub encryption: Encryption,
    pub tls: postroom_tls::Settings,
    pub application_name: String,
    /// Command-line options for the session, such as `-c search_path=app`.
    pub options: Option<String>,
    pub connect_timeout: Duration,
    pub keepalive: Keepalive,
    /// Whether the URL names further hosts, even if `other_hosts` has been emptied.
    pub is_one_of_several: bool,
    /// To be tried in turn if this host isn't the primary. A connection goes to one host only.
    pub other_hosts: Vec<ConnectConfig>,
}

/// Never contains the password, nor any part of a malformed URL that could belong to it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ConfigError {
    pub message: String,
    pub help: String,
}

impl ConfigError {
    fn new(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self { message: message.into(), help: help.into() }
    }
}

impl ConnectConfig {
    /// `options` take the keys of the URL's query, and win over the URL, which wins over the `PG*`
    /// variables that `env` looks up. A password that none of them gives is sought in the password
    /// file.
    pub fn resolve(
        url: &str,
        options: &[(String, String)],
        env: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Self, ConfigError> {
        let env = |name: &str| env(name).filter(|value| !value.is_empty());
        let (mut given, is_jdbc) = url::parse(url)?;
        for (key, value) in options {
            given.set(key, value)?;
        }
        foreign::translate(&mut given, is_jdbc)?;
        given.fill_from_environment(&env);
        refuse_unsupported_demands(&given)?;

        let mut hosts = places(&given)?.into_iter().map(|place| Self::at(place, &given, &env));
        let first =
            hosts.next().unwrap_or_else(|| Err(ConfigError::new("no host", url::FORM_HELP)));
        Ok(Self { other_hosts: hosts.collect::<Result<_, _>>()?, ..first? })
    }

    /// A file that is being replaced may have none for a moment.
    pub(crate) fn current_password(&self) -> Option<SecretString> {
        let in_file = self.password_file.as_ref().and_then(|it| passfile::find_password(it, self));
        in_file.or_else(|| self.password.clone())
    }

    /// `HOST:PORT`, as in a URL.
    pub fn place(&self) -> String {
        let port = self.port;
        match &self.host {
            Host::Tcp(address) if address.contains(':') => format!("[{address}]:{port}"),
            Host::Tcp(name) => format!("{name}:{port}"),
            Host::Socket(path) => {
                format!("{}:{port}", utf8_percent_encode(&path.to_string_lossy(), RESERVED))
            }
        }
    }

    fn at(
        (host, port): (Host, u16),
        given: &Parameters,
        env: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Self, ConfigError> {
        let text = |key| given.get(key).map(str::to_owned);
        let (encryption, tls) = tls::resolve(given, matches!(host, Host::Socket(_)), env)?;
        let user = text("user")
            .or_else(|| env("USER"))
            .or_else(|| env("LOGNAME"))
            .unwrap_or_else(|| "postgres".to_owned());
        let bindings = [("disable", false), ("prefer", false), ("require", true)];
        let mut config = Self {
            host,
            port,
            password: text("password").map(SecretString::from),
            password_file: None,
            binds_channel: given.one_of("channel_binding", &bindings)?.unwrap_or(false),
            schema: foreign::schema(given),
            keepalive: Keepalive::resolve(given)?,
            is_one_of_several: given.get("host").is_some_and(|hosts| hosts.contains(',')),
            database: text("dbname").unwrap_or_else(|| user.clone()),
            user,
            encryption,
            tls,
            application_name: text("application_name").unwrap_or_else(|| "postroom".to_owned()),
            options: foreign::options(given),
            connect_timeout: connect_timeout(given)?,
            other_hosts: Vec::new(),
        };
        if config.password.is_none() {
            let in_home = || env("HOME").map(|home| PathBuf::from(home).join(".pgpass"));
            let path = given.get("passfile").map(PathBuf::from).or_else(in_home);
            config.password = path.as_ref().and_then(|path| passfile::find_password(path, &config));
            config.password_file = path.filter(|_| config.password.is_some());
        }
        if config.binds_channel && config.encryption == Encryption::Never {
            return Err(ConfigError::new(
                format!("{}=require needs TLS", given.name_of("channel_binding")),
                "connect over TCP with sslmode=require, or leave it out",
            ));
        }
        Ok(config)
    }
}

impl fmt::Display for ConnectConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let places: Vec<_> = [self].into_iter().chain(&self.other_hosts).map(Self::place).collect();
        let [user, database] =
            [&self.user, &self.database].map(|t| utf8_percent_encode(t, RESERVED));
        write!(f, "postgres://{user}@{}/{database}", places.join(","))
    }
}

/// These are accepted where they ask for nothing more than what happens anyway.
fn refuse_unsupported_demands(given: &Parameters) -> Result<(), ConfigError> {
    given.one_of("gssencmode", &[("disable", ()), ("prefer", ())])?;
    given.one_of("target_session_attrs", &[("any", ()), ("read-write", ()), ("primary", ())])?;
    given.refuse("hostaddr", "leave it out, and give the name or the address as the host")?;
    given.refuse("service", "leave it out, and give the service's settings in the URL")?;
    given.refuse("require_auth", "leave it out, and prove the server with sslmode=verify-full")?;
    Ok(())
}

fn places(given: &Parameters) -> Result<Vec<(Host, u16)>, ConfigError> {
    let hosts: Vec<_> = given.get("host").unwrap_or_default().split(',').map(host).collect();
    let ports = given.get("port").unwrap_or_default().split(',').map(|text| port(text, given));
    let ports = ports.collect::<Result<Vec<_>, _>>()?;
    if ports.len() != 1 && ports.len() != hosts.len() {
        return Err(ConfigError::new(
            format!("{} ports are given for {} hosts", ports.len(), hosts.len()),
            "give one port for all hosts, or one for each",
        ));
    }
    Ok(hosts.into_iter().zip(ports.into_iter().cycle()).collect())
}

fn host(text: &str) -> Host {
    match text {
        "" => Host::Tcp("localhost".to_owned()),
        directory if directory.starts_with('/') => Host::Socket(directory.into()),
        name => Host::Tcp(name.trim_start_matches('[').trim_end_matches(']').to_owned()),
    }
}

fn port(text: &str, given: &Parameters) -> Result<u16, ConfigError> {
    match Some(text).filter(|text| !text.is_empty()).map(str::parse) {
        None => Ok(DEFAULT_PORT),
        Some(Ok(port @ 1..)) => Ok(port),
        // Not quoted: in a URL that lacks its host, this is the password.
        Some(_) => Err(ConfigError::new(
            format!("{} is not a number from 1 to 65535", given.name_of("port")),
            url::FORM_HELP,
        )),
    }
}

fn connect_timeout(given: &Parameters) -> Result<Duration, ConfigError> {
    match given.get("connect_timeout").map(str::parse::<i64>) {
        None => Ok(DEFAULT_CONNECT_TIMEOUT),
        Some(Ok(..=0)) => Ok(LONGEST_CONNECT_TIMEOUT),
        Some(Ok(seconds)) => {
            Ok(Duration::from_secs(seconds.unsigned_abs()).min(LONGEST_CONNECT_TIMEOUT))
        }
        Some(Err(_)) => Err(ConfigError::new(
            format!("{} is not a whole number of seconds", given.name_of("connect_timeout")),
            "write it without a unit, as in connect_timeout=10",
        )),
    }
}
