//! RabbitMQ. A record is durable once it is confirmed, as a persistent message that reached a queue.

mod message;
mod publish;
mod queues;

use std::collections::{BTreeMap, HashSet};
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::{fmt, io};

use async_rs::traits::Reactor;
use async_trait::async_trait;
use futures_util::future::{Either, select};
use lapin::options::{ConfirmSelectOptions, ExchangeDeclareOptions};
use lapin::tcp::{AsyncTcpStream, RustlsConnector};
use lapin::types::{FieldTable, ShortString};
use lapin::uri::{AMQPScheme, AMQPUri, SASLMechanism};
use lapin::{Channel, ConnectionProperties, ErrorKind, ExchangeKind};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use postroom_model::Record;
use secrecy::ExposeSecret;

use self::publish::Publisher;
use self::queues::Management;
use super::remote::address::Form;
use super::remote::broker::{Broker, Brokered, CONNECT_TIME_LIMIT};
use super::remote::options::SinkOptions;
use super::remote::tls::{self, Tls};
use super::remote::with_causes;
use crate::base::threads::lock;
use crate::contract::Destination;
use crate::pipeline::{Answer, Blame};
use crate::spec::DestinationSpec;
use crate::{Error, Finding, Result};

const DEFAULT_EXCHANGE: &str = "amq.topic";
const HEARTBEAT_SECONDS: u16 = 20;
const ACCESS_REFUSED: u16 = 403;
const NOT_FOUND: u16 = 404;
const NOT_ALLOWED: u16 = 530;

struct Amqp {
    server: String,
    uri: AMQPUri,
    tls: Option<Tls>,
    exchange: ShortString,
    management: Option<Management>,
    /// Routing keys that this user was last seen to have no right to. A refusal closes the channel,
    /// so they go apart, or their neighbours would be repeated for as long as it lasts.
    refused_topics: Mutex<HashSet<Arc<str>>>,
}

struct Connection {
    connection: lapin::Connection,
    channel: Channel,
}

pub(super) fn destination(
    scheme: &str,
    rest: &str,
    spec: &DestinationSpec,
) -> Result<Box<dyn Destination>> {
    let default_port = if scheme == "amqps" { 5671 } else { 5672 };
    let form = Form {
        broker: "RabbitMQ",
        example: "amqp://USER:PASSWORD@HOST:PORT[/VHOST]",
        default_port,
    };
    let address = form.parse(rest, &spec.options)?;
    let options =
        SinkOptions::new(form.broker, address.options.clone(), &["exchange", queues::OPTION])?;
    let tls = Tls::new(scheme, "amqps", &options)?;

    let scheme = if tls.is_some() { AMQPScheme::AMQPS } else { AMQPScheme::AMQP };
    let mut uri = AMQPUri { scheme, ..AMQPUri::default() };
    (uri.authority.host, uri.authority.port) =
        address.only_server().ok_or_else(|| form.malformed())?;
    if !address.path.is_empty() {
        uri.vhost = message::short(&address.path).ok_or_else(|| form.malformed())?.to_string();
    }
    match (&address.user, &address.password) {
        (Some(user), Some(password)) => {
            uri.authority.userinfo.username = user.clone();
            uri.authority.userinfo.password = password.expose_secret().to_owned();
        }
        (None, None) if options.get("tls.cert").is_some() => {
            uri.query.auth_mechanism = Some(SASLMechanism::External);
        }
        (None, None) => {}
        _ => return Err(form.malformed()),
    }
    uri.query.heartbeat = Some(HEARTBEAT_SECONDS);

    let exchange = message::short(options.get("exchange").unwrap_or(DEFAULT_EXCHANGE))
        .ok_or_else(|| options.bad("exchange", "give a name of at most 255 bytes"))?;
    let server = address.names().concat();
    let management = Management::new(&options, tls.is_some())?;
    let amqp = Amqp { server, uri, tls, exchange, management, refused_topics: Mutex::default() };
    Ok(Brokered::boxed(amqp, options.timeout()?))
}

impl Amqp {
    async fn open_channel(&self, connection: &lapin::Connection) -> Result<Channel> {
        let channel = connection.create_channel().await.map_err(|error| self.explain(&error))?;
        let confirming = channel.confirm_select(ConfirmSelectOptions::default()).await;
        confirming.map_err(|error| self.explain(&error)).map(|()| channel)
    }

    fn explain(&self, error: &lapin::Error) -> Error {
        let ErrorKind::ProtocolError(refusal) = error.kind() else {
            return tls::unreachable(format!("cannot reach {self}: {}", with_causes(error)));
        };
        let message = format!("RabbitMQ at {} says: {}", self.server, refusal.get_message());
        match refusal.get_id() {
            ACCESS_REFUSED | NOT_ALLOWED => Error::failed(message).with_fix(
                "check the credentials and the virtual host, and that this user may write to the exchange",
            ),
            NOT_FOUND => Error::failed(message)
                .with_fix("declare the exchange, or name another with --to-option exchange=NAME"),
            _ => Error::outage(message),
        }
    }

    /// Finds the records that a closed channel was about. The others may or may not have arrived.
    fn blame(
        &self,
        error: &lapin::Error,
        batch: &[usize],
        records: &[Arc<Record>],
        answers: &mut [Option<Answer>],
    ) {
        let ErrorKind::ProtocolError(refusal) = error.kind() else { return };
        let text = refusal.get_message().as_str();
        // "message size 2000 is larger than configured max size 1000"
        let size = text
            .split_once("message size ")
            .and_then(|(_, rest)| rest.split(' ').next()?.parse().ok());
        for &index in batch {
            let Record { topic, value, .. } = &*records[index];
            if size
                .is_some_and(|size: usize| value.as_ref().is_some_and(|value| value.len() >= size))
            {
                answers[index] = Some(Answer::Rejected(format!("the record is too large: {text}")));
            } else if size.is_some() {
                answers[index].get_or_insert(Answer::NotAttempted);
            } else if text.contains(&format!("access to topic '{topic}'")) {
                lock(&self.refused_topics).insert(topic.clone());
            }
        }
    }
}

impl fmt::Display for Amqp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let vhost = utf8_percent_encode(&self.uri.vhost, NON_ALPHANUMERIC);
        write!(f, "amqp://{}/{vhost}?exchange={}", self.server, self.exchange)
    }
}

#[async_trait]
impl Broker for Amqp {
    type Connection = Connection;

    async fn connect(&self) -> Result<Connection> {
        // lapin's own way to connect would trust the system's roots beside those of `tls.ca`.
        let tls = self.tls.as_ref().map(Tls::client_config).transpose()?.map(RustlsConnector::from);
        let runtime = lapin::runtime::default_runtime().map_err(|error| self.explain(&error))?;
        let properties = ConnectionProperties::default().with_connection_name("postroom".into());
        let connecting = lapin::Connection::connector(
            self.uri.clone(),
            runtime,
            async move |uri, runtime| {
                let (host, port) = (uri.authority.host, uri.authority.port);
                let open = async {
                    let addresses = runtime.to_socket_addrs((host.clone(), port));
                    let stream = AsyncTcpStream::connect(&runtime, addresses).await?;
                    match &tls {
                        Some(tls) => stream.into_rustls(tls, &host).await,
                        None => Ok(stream),
                    }
                };
                // This runs on a thread of lapin's, which would outlive the caller's own time limit.
                let too_late = runtime.sleep(CONNECT_TIME_LIMIT);
                match select(pin!(open), pin!(too_late)).await {
                    Either::Left((stream, _)) => Ok(stream?),
                    Either::Right(_) => Err(io::Error::from(io::ErrorKind::TimedOut).into()),
                }
            },
            properties,
        );
        let connection = connecting.await.map_err(|error| self.explain(&error))?;
        Ok(Connection { channel: self.open_channel(&connection).await?, connection })
    }

    async fn publish(
        &self,
        Connection { connection, channel }: &Connection,
        records: &[Arc<Record>],
        answers: &mut [Option<Answer>],
    ) -> Result<()> {
        let mut batches = BTreeMap::<_, Vec<usize>>::new();
        for (index, record) in records.iter().enumerate() {
            let refused_topic = lock(&self.refused_topics).get(&record.topic).cloned();
            batches.entry(refused_topic).or_default().push(index);
        }
        let frame_bytes = connection.configuration().frame_max() as usize;
        for (refused_topic, batch) in batches {
            let channel = match refused_topic {
                Some(_) => &self.open_channel(connection).await?,
                None => channel,
            };
            let publisher = Publisher { channel, exchange: &self.exchange, frame_bytes };
            match (publisher.publish(&batch, records, answers).await, refused_topic) {
                (Ok(()), None) => {}
                (Ok(()), Some(topic)) => _ = lock(&self.refused_topics).remove(&topic),
                (Err(error), refused_topic) => {
                    self.blame(&error, &batch, records, answers);
                    let error = self.explain(&error);
                    if refused_topic.is_none() {
                        return Err(error);
                    }
                    for index in batch {
                        answers[index].get_or_insert(Answer::Failed(Blame::Topic, error.clone()));
                    }
                }
            }
        }
        Ok(())
    }

    fn holdup(&self, Connection { connection, .. }: &Connection) -> Option<Error> {
        (connection.status().connected() && connection.status().blocked()).then(|| {
            Error::outage(format!("RabbitMQ at {} has blocked its publishers", self.server))
                .with_fix("clear its memory or disk alarm")
        })
    }

    async fn inspect(&self, connection: &Connection, topics: &[String]) -> Result<Vec<Finding>> {
        // The nameless exchange is always there, and may not be declared.
        if !self.exchange.is_empty() {
            let options = ExchangeDeclareOptions { passive: true, ..Default::default() };
            let (name, any_kind) = (self.exchange.clone(), ExchangeKind::Topic);
            let look =
                connection.channel.exchange_declare(name, any_kind, options, FieldTable::default());
            look.await.map_err(|error| self.explain(&error))?;
        }
        let illegal = topics.iter().filter_map(|topic| message::routing_key(topic).err());
        let queues = match &self.management {
            Some(management) => {
                management.inspect(&self.uri, self.exchange.as_str(), topics).await?
            }
            None => vec![queues::unseen()],
        };
        Ok(illegal.map(|reason| Finding::failure(reason, "change --topic")).chain(queues).collect())
    }
}
