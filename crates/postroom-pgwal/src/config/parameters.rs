//! libpq's connection keywords, and the text that each was given.

use std::collections::HashMap;

use super::ConfigError;

/// Each keyword with its environment variable, if it has one.
const KEYWORDS: [(&str, &str); 34] = [
    ("host", "PGHOST"),
    ("port", "PGPORT"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("dbname", "PGDATABASE"),
    ("passfile", "PGPASSFILE"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("sslcrl", "PGSSLCRL"),
    ("sslcertmode", "PGSSLCERTMODE"),
    ("sslsni", "PGSSLSNI"),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION"),
    ("application_name", "PGAPPNAME"),
    ("options", "PGOPTIONS"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("gssencmode", "PGGSSENCMODE"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("keepalives", ""),
    ("keepalives_idle", ""),
    ("keepalives_interval", ""),
    ("keepalives_count", ""),
    ("tcp_user_timeout", ""),
    // OpenSSL no longer compresses, whatever this says.
    ("sslcompression", "PGSSLCOMPRESSION"),
    // These are known so that they are refused, where libpq would have acted on them.
    ("sslcrldir", "PGSSLCRLDIR"),
    ("sslpassword", ""),
    ("hostaddr", "PGHOSTADDR"),
    ("service", "PGSERVICE"),
    ("require_auth", "PGREQUIREAUTH"),
    ("requirepeer", "PGREQUIREPEER"),
];

/// Below this similarity, the nearest keyword would be a guess.
const MIN_SIMILARITY: f64 = 0.8;

#[derive(Default)]
pub(super) struct Parameters(HashMap<&'static str, Given>);

struct Given {
    value: String,
    /// The keyword or the variable that the value came under.
    name: &'static str,
}

impl Parameters {
    pub(super) fn set(&mut self, key: &str, value: &str) -> Result<(), ConfigError> {
        let keyword = keyword(key).ok_or_else(|| unknown_key(key))?;
        if value.contains('\0') {
            return Err(ConfigError::new(
                format!("{keyword} contains a zero byte"),
                "remove it; in a URL it is written %00",
            ));
        }
        if !keyword.ends_with("password") && has_password_setting(value) {
            return Err(ConfigError::new(
                format!("{keyword} has a password in it, after a wrong separator"),
                "begin a URL's options with ? and join them with &, as in /db?user=me&password=…",
            ));
        }
        self.0.insert(keyword, Given { value: value.to_owned(), name: keyword });
        Ok(())
    }

    pub(super) fn fill_from_environment(&mut self, env: &dyn Fn(&str) -> Option<String>) {
        for (keyword, variable) in KEYWORDS.into_iter().filter(|(_, name)| !name.is_empty()) {
            if let Some(value) = env(variable) {
                self.0.entry(keyword).or_insert(Given { value, name: variable });
            }
        }
    }

    /// An empty value asks for the default, whatever the environment says.
    pub(super) fn get(&self, keyword: &str) -> Option<&str> {
        self.0.get(keyword).map(|given| given.value.as_str()).filter(|value| !value.is_empty())
    }

    /// What to call a parameter, so that the reader looks for it in the right place.
    pub(super) fn name_of(&self, keyword: &'static str) -> &'static str {
        self.0.get(keyword).map_or(keyword, |given| given.name)
    }

    /// For a setting that can't be honoured. Its value could be anything, so it is not shown.
    pub(super) fn refuse(&self, keyword: &'static str, help: &str) -> Result<(), ConfigError> {
        let refusal =
            || ConfigError::new(format!("{} is not supported", self.name_of(keyword)), help);
        self.get(keyword).map_or(Ok(()), |_| Err(refusal()))
    }

    pub(super) fn one_of<T: Copy>(
        &self,
        keyword: &'static str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>, ConfigError> {
        let Some(value) = self.get(keyword) else { return Ok(None) };
        if let Some(&(_, meaning)) = choices.iter().find(|(choice, _)| *choice == value) {
            return Ok(Some(meaning));
        }
        let name = self.name_of(keyword);
        let choices: Vec<&str> = choices.iter().map(|(choice, _)| *choice).collect();
        Err(ConfigError::new(
            format!("{name}={} is not supported", first_word(value)),
            format!("leave {name} out, or set it to one of: {}", choices.join(", ")),
        ))
    }
}

/// Any other value may be shown. In `options`, a name such as `app.password` is the server's own.
fn has_password_setting(value: &str) -> bool {
    let value = value.to_ascii_lowercase();
    ["password=", "pwd="]
        .iter()
        .flat_map(|name| value.match_indices(name))
        .any(|(start, _)| !value[..start].ends_with(['.', '_']))
}

pub(super) fn keyword(key: &str) -> Option<&'static str> {
    keywords().find(|&keyword| keyword == key).or_else(|| super::foreign::keyword(key))
}

fn keywords() -> impl Iterator<Item = &'static str> {
    KEYWORDS.into_iter().map(|(keyword, _)| keyword)
}

pub(super) fn nearest_keyword(key: &str) -> Option<&'static str> {
    let key = key.to_ascii_lowercase();
    keywords()
        .map(|keyword| (strsim::jaro_winkler(&key, keyword), keyword))
        .filter(|&(similarity, _)| similarity >= MIN_SIMILARITY)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, keyword)| keyword)
}

fn unknown_key(key: &str) -> ConfigError {
    let help = match nearest_keyword(key) {
        Some(keyword) => format!("did you mean \"{keyword}\"?"),
        None => format!("the options are: {}", keywords().collect::<Vec<_>>().join(", ")),
    };
    ConfigError::new(format!("unknown PostgreSQL connection option \"{}\"", first_word(key)), help)
}

/// With a mistyped separator, as in `sslmode=require;password=…`, a secret may follow the word.
fn first_word(text: &str) -> String {
    match text.split_once(|c: char| !c.is_alphanumeric() && !"-_.".contains(c)) {
        Some((word, _)) => format!("{word}…"),
        None => text.to_owned(),
    }
}
