//! Redis Streams. A record counts as durable once XADD has answered, which is as durable as the
//! server's own settings make it.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use postroom_model::Record;
use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, Client, ClientTlsConfig, Cmd, ConnectionAddr, ConnectionInfo,
    IntoConnectionInfo, RedisConnectionInfo, RedisError, TlsCertificates, Value,
};
use secrecy::ExposeSecret;

use super::remote::address::Form;
use super::remote::broker::{Broker, Brokered};
use super::remote::options::SinkOptions;
use super::remote::tls::{self, Pem, Tls};
use super::remote::{text, value_of};
use super::{Destination, size_warning};
use crate::pipeline::{Answer, Blame};
use crate::spec::DestinationSpec;
use crate::{Error, Finding, Result};

const FORM: Form = Form {
    broker: "Redis",
    example: "redis://[[USER]:PASSWORD@]HOST:PORT[/DATABASE]",
    default_port: 6379,
};
const KEY_FIELD: &str = "key";
const VALUE_FIELD: &str = "value";
/// Past either of these the server hangs up, often without a word.
const SIZE_LIMITS: [&str; 2] = ["proto-max-bulk-len", "client-query-buffer-limit"];
/// Neither can be set lower.
const SMALLEST_SIZE_LIMIT: usize = 1 << 20;

struct Redis {
    name: String,
    info: ConnectionInfo,
    tls: Option<Tls>,
    max_length: Option<usize>,
    max_event_bytes: usize,
}

pub(super) fn destination(
    scheme: &str,
    rest: &str,
    spec: &DestinationSpec,
) -> Result<Box<dyn Destination>> {
    let address = FORM.parse(rest, &spec.options)?;
    let options = SinkOptions::new(FORM.broker, address.options.clone(), &["maxlen"])?;
    let tls = Tls::new(scheme, "rediss", &options)?;
    let (host, port) = address.only_server().ok_or_else(|| FORM.malformed())?;
    let database: u16 = match &*address.path {
        "" => 0,
        number => number.parse().map_err(|_| FORM.malformed())?,
    };
    let mut login = RedisConnectionInfo::default().set_db(database.into());
    match (&address.user, &address.password) {
        (Some(_), None) => return Err(FORM.malformed()),
        (Some(user), _) => login = login.set_username(user),
        (None, _) => {}
    }
    if let Some(password) = &address.password {
        login = login.set_password(password.expose_secret());
    }
    let server = match tls {
        Some(_) => ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None },
        None => ConnectionAddr::Tcp(host, port),
    };
    let redis = Redis {
        name: format!("redis://{}/{database}", address.names().concat()),
        info: server
            .into_connection_info()
            .map_err(|_| FORM.malformed())?
            .set_redis_settings(login),
        tls,
        max_length: options.count("maxlen", 1..=u32::MAX as usize)?,
        max_event_bytes: spec.max_event_bytes,
    };
    Ok(Brokered::boxed(redis, options.timeout()?))
}

impl Redis {
    fn xadd(&self, record: &Record) -> Cmd {
        let mut command = redis::cmd("XADD");
        command.arg(&*record.topic);
        if let Some(length) = self.max_length {
            command.arg("MAXLEN").arg("~").arg(length);
        }
        command.arg("*");
        for (field, bytes) in [(KEY_FIELD, &record.key), (VALUE_FIELD, &record.value)] {
            if let Some(bytes) = bytes {
                command.arg(field).arg(&**bytes);
            }
        }
        for header in &record.headers {
            let is_reserved = [KEY_FIELD, VALUE_FIELD].contains(&&*header.name);
            command.arg(&*text::name(&header.name, is_reserved)).arg(value_of(header));
        }
        command
    }

    fn explain(&self, error: &RedisError) -> Error {
        let message = format!("{self} failed: {error}");
        let is_login = error.kind() == redis::ErrorKind::AuthenticationFailed;
        let help = match error.code() {
            Some("NOAUTH" | "WRONGPASS") => "check the credentials in the URL",
            _ if is_login => "check the credentials in the URL",
            Some("NOPERM") => "let this user run XADD on the route's topics",
            Some("WRONGTYPE") => {
                "the topic names a key that is no stream: remove it, or change --topic"
            }
            Some("MOVED" | "ASK") => {
                "Redis Cluster is not supported: use a server that has every topic"
            }
            Some(_) => return Error::outage(message),
            None => return tls::unreachable(message),
        };
        Error::failed(message).with_fix(help)
    }

    /// `None` if the server won't tell this user.
    async fn setting(
        &self,
        connection: &MultiplexedConnection,
        name: &str,
    ) -> Result<Option<String>> {
        let mut ask = redis::cmd("CONFIG");
        let mut connection = connection.clone();
        match ask.arg("GET").arg(name).query_async::<HashMap<String, _>>(&mut connection).await {
            Ok(settings) => Ok(settings.into_values().next()),
            Err(error) if error.code().is_some() => Ok(None),
            Err(error) => Err(self.explain(&error)),
        }
    }

    async fn size_limit(&self, connection: &MultiplexedConnection) -> Result<(usize, &str)> {
        let mut lowest = (usize::MAX, SIZE_LIMITS[0]);
        for name in SIZE_LIMITS {
            let limit = self.setting(connection, name).await?.and_then(|bytes| bytes.parse().ok());
            lowest = lowest.min((limit.unwrap_or(usize::MAX), name));
        }
        Ok(lowest)
    }

    async fn refusal(
        &self,
        connection: &MultiplexedConnection,
        record: &Record,
    ) -> Result<Option<String>> {
        if record.key.is_none() && record.value.is_none() && record.headers.is_empty() {
            return Ok(Some(
                "it has no key, value or header, and an entry needs a field".to_owned(),
            ));
        }
        let bytes = record.size_bytes() + record.topic.len();
        if bytes < SMALLEST_SIZE_LIMIT {
            return Ok(None);
        }
        let (limit, name) = self.size_limit(connection).await?;
        Ok((bytes > limit).then(|| format!("the record is too large: Redis's {name} is {limit}")))
    }
}

impl fmt::Display for Redis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

#[async_trait]
impl Broker for Redis {
    type Connection = MultiplexedConnection;

    async fn connect(&self) -> Result<MultiplexedConnection> {
        let client = match self.tls.as_ref().map(Tls::pem).transpose()? {
            None => Client::open(self.info.clone()),
            Some(Pem { ca, identity }) => {
                let client_tls = identity.map(|(cert, key)| ClientTlsConfig {
                    client_cert: cert.into(),
                    client_key: key.into(),
                });
                let certificates = TlsCertificates { client_tls, root_cert: ca.map(Into::into) };
                Client::build_with_tls(self.info.clone(), certificates)
            }
        };
        let config =
            AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let connect = async {
            let mut connection =
                client?.get_multiplexed_async_connection_with_config(&config).await?;
            // A server that wants a password takes an XADD for an attack, and hangs up.
            match redis::cmd("PING").exec_async(&mut connection).await {
                Err(error) if error.code() != Some("NOPERM") => Err(error),
                _ => Ok(connection),
            }
        };
        connect.await.map_err(|error| self.explain(&error))
    }

    async fn publish(
        &self,
        connection: &MultiplexedConnection,
        records: &[Arc<Record>],
        answers: &mut [Option<Answer>],
    ) -> Result<()> {
        let (mut pipeline, mut sent) = (redis::Pipeline::with_capacity(records.len()), Vec::new());
        for (index, record) in records.iter().enumerate() {
            answers[index] = self.refusal(connection, record).await?.map(Answer::Rejected);
            if answers[index].is_none() {
                pipeline.add_command(self.xadd(record));
                sent.push(index);
            }
        }
        if sent.is_empty() {
            return Ok(());
        }
        let replies = connection.clone().send_packed_commands(&pipeline, 0, sent.len()).await;
        let mut outcome = Ok(());
        for (index, reply) in sent.into_iter().zip(replies.map_err(|error| self.explain(&error))?) {
            let topic = &records[index].topic;
            answers[index] = Some(match reply {
                Value::BulkString(_) => Answer::Durable,
                Value::ServerError(error) => {
                    // After a failover, the same name may lead to the new primary.
                    let is_demoted = error.code() == "READONLY";
                    let is_of_stream =
                        ["WRONGTYPE", "NOPERM", "MOVED", "ASK"].contains(&error.code());
                    let error = self
                        .explain(&error.into())
                        .context(format!("stream {}", text::shown(topic)));
                    if is_demoted {
                        outcome = Err(error.clone());
                    }
                    Answer::Failed(if is_of_stream { Blame::Topic } else { Blame::Sink }, error)
                }
                _ => return Err(Error::outage(format!("{self} gave no entry's id for an XADD"))),
            });
        }
        outcome
    }

    async fn inspect(
        &self,
        connection: &MultiplexedConnection,
        topics: &[String],
    ) -> Result<Vec<Finding>> {
        let mut findings = Vec::new();
        for topic in topics {
            let kind =
                redis::cmd("TYPE").arg(topic).query_async::<String>(&mut connection.clone()).await;
            match kind.as_deref() {
                Ok("stream" | "none") => {}
                Ok(kind) => findings.push(Finding::failure(
                    format!("Redis key {topic:?} is a {kind}, not a stream"),
                    "remove it, or change --topic",
                )),
                Err(error) if error.code() == Some("NOPERM") => findings.push(Finding::warning(
                    format!("this user may not look at Redis key {topic:?}"),
                    "make sure that it may run XADD on it",
                )),
                Err(error) => return Err(self.explain(error)),
            }
        }
        let setting = async |name| self.setting(connection, name).await;
        let log = setting("appendonly").await?.zip(setting("appendfsync").await?);
        let risk = match log.as_ref().map(|(is_on, sync)| (is_on.as_str(), sync.as_str())) {
            Some(("yes", "always")) => None,
            Some(("yes", _)) => {
                Some("Redis syncs its log late, so a power cut can lose sent events")
            }
            Some(_) => {
                Some("Redis keeps no log, so a crash loses the events since its last snapshot")
            }
            None => {
                Some("cannot read Redis's settings, on which it depends whether events are kept")
            }
        };
        findings.extend(
            risk.map(|risk| Finding::warning(risk, "set appendonly yes and appendfsync always")),
        );
        if setting("maxmemory-policy").await?.is_some_and(|policy| policy.starts_with("allkeys")) {
            let risk = "Redis may evict a whole stream when its memory is full";
            findings.push(Finding::warning(risk, "set maxmemory-policy noeviction"));
        }
        let (limit, name) = self.size_limit(connection).await?;
        findings.extend(size_warning(&format!("{name} of Redis"), limit, self.max_event_bytes));
        Ok(findings)
    }
}
