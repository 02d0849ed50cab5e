//! URLs as they were given.

use secrecy::{ExposeSecret, SecretString};

use crate::Error;

/// A URL that may hold a password. A malformed one may hold it anywhere, so errors show no more of
/// it than its scheme.
#[derive(Debug, Clone)]
pub(crate) struct SecretUrl(SecretString);

impl SecretUrl {
    pub(crate) fn new(url: &str) -> Self {
        Self(url.trim().into())
    }

    pub(crate) fn exposed(&self) -> &str {
        self.0.expose_secret()
    }

    /// The scheme, and what follows its colon and slashes. A bare word is a scheme alone.
    pub(crate) fn split(&self) -> (&str, &str) {
        let (scheme, rest) = self.exposed().split_once(':').unwrap_or((self.exposed(), ""));
        (scheme, rest.strip_prefix("//").unwrap_or(rest))
    }

    pub(crate) fn unknown_scheme(&self, setting: &str, forms: &str) -> Error {
        let scheme = self.exposed().split_once("://").map(|(scheme, _)| scheme);
        let is_word = |s: &&str| s.chars().all(|c| c.is_ascii_alphanumeric() || "+-:".contains(c));
        let problem = match scheme.filter(is_word) {
            Some(scheme) => format!("{setting} can't be a {scheme}:// URL"),
            None => format!("{setting} is not a URL"),
        };
        Error::config(problem).with_fix(format!("use {forms}"))
    }
}

/// Whether two addresses, as `SCHEME://HOST[,HOST]/REST`, differ only in their hosts and share one.
/// A list of hosts only says where to begin, so one more or less leads to the same place.
pub(crate) fn share_a_host(one: &str, other: &str) -> bool {
    fn split(address: &str) -> Option<(&str, &str, &str)> {
        let (scheme, rest) = address.split_once("://")?;
        let (hosts, rest) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        Some((scheme, hosts, rest))
    }
    let Some((one, other)) = split(one).zip(split(other)) else { return one == other };
    (one.0, one.2) == (other.0, other.2)
        && one.1.split(',').any(|host| other.1.split(',').any(|other| other == host))
}

/// `HOST[:PORT]`, where an IPv6 host keeps its brackets. `None` if the port is not one.
#[cfg(any(
    feature = "amqp",
    feature = "kafka",
    feature = "nats",
    feature = "redis",
    feature = "webhook"
))]
pub(crate) fn host_and_port(text: &str, default_port: u16) -> Option<(&str, u16)> {
    match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
        Some((host, port)) => Some((host, port.parse().ok().filter(|port| *port != 0)?)),
        None => Some((text, default_port)),
    }
}

#[cfg(test)]
mod tests {
    use super::share_a_host;

    #[test]
    fn only_the_hosts_may_differ() {
        assert!(share_a_host("kafka://a:1", "kafka://a:1,b:1"));
        assert!(share_a_host("sqlite:///a.db", "sqlite:///a.db"));
        assert!(!share_a_host("kafka://a:1", "kafka://a:2,b:1"));
        assert!(!share_a_host("kafka://a:1", "nats://a:1"));
        assert!(!share_a_host("postgres://a:1/x", "postgres://a:1,b:1/y"));
        assert!(!share_a_host("stdout", "kafka://a:1"));
    }
}
