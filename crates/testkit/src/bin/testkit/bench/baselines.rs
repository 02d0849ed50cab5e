//! What postroom is measured against.

use std::io::Write;
use std::time::Duration;

use anyhow::{Result, ensure};
use postroom_pgwal::{ConnectConfig, Connection, Message, Plugin};
use rdkafka::ClientConfig;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord};
use serde_json::json;
use sqlx::{Connection as _, PgConnection};

pub(crate) const BARE_READER: &str = "bare-reader";
pub(crate) const ROW_BY_ROW: &str = "row-by-row";

const LONGEST_SILENCE: Duration = Duration::from_secs(60);

/// The walsender's limit: counts a slot's changes and does nothing with them. It succeeds only if
/// there are at least `events`.
pub(crate) fn read_slot(url: &str, slot: &str, events: usize) -> Result<()> {
    let config = ConnectConfig::resolve(url, &[], &|_| None)?;
    // It never answers. With no limit at all, the server would take a slower path for each message.
    let connection = Connection::connect(&config, &[("wal_sender_timeout", "1h")])?;
    let mut stream = connection.start_replication(slot, &Plugin::pgoutput("postroom_outbox"))?;
    let mut seen = 0;
    while seen < events {
        match stream.next_buffered()? {
            Some(Message::Change { .. }) => seen += 1,
            Some(_) => {}
            None => {
                ensure!(stream.fill(LONGEST_SILENCE)? > 0, "the slot held only {seen} events");
            }
        }
    }
    Ok(())
}

/// The poller that teams write for themselves: read a page, then send and mark each row in turn.
/// It prints them, unless it is given a broker and a topic.
pub(crate) async fn poll_row_by_row(url: &str, kafka: Option<(&str, &str)>) -> Result<()> {
    const PAGE: &str = "SELECT seq, id::text, aggregate_type, aggregate_id, payload::text
                        FROM outbox WHERE published_at IS NULL ORDER BY seq LIMIT 100";
    const MARK: &str = "UPDATE outbox SET published_at = now() WHERE seq = $1";

    let mut connection = PgConnection::connect(url).await?;
    let mut stdout = std::io::stdout();
    let producer = kafka.map(|(broker, topic)| {
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", broker)
            .set("linger.ms", "0")
            .set("socket.nagle.disable", "true");
        config.create::<FutureProducer>().map(|producer| (producer, topic))
    });
    let producer = producer.transpose()?;
    loop {
        let page: Vec<(i64, String, String, String, String)> =
            sqlx::query_as(PAGE).fetch_all(&mut connection).await?;
        if page.is_empty() {
            return Ok(());
        }
        for (seq, id, aggregate_type, key, value) in page {
            if let Some((producer, topic)) = &producer {
                let headers = OwnedHeaders::new().insert(Header { key: "id", value: Some(&id) });
                let record = FutureRecord::to(topic).key(&key).payload(&value).headers(headers);
                producer.send(record, LONGEST_SILENCE).await.map_err(|(error, _)| error)?;
            } else {
                let topic = format!("outbox.event.{aggregate_type}");
                let line =
                    json!({"topic": topic, "key": key, "value": value, "headers": [["id", id]]});
                stdout.write_all(format!("{line}\n").as_bytes())?;
            }
            sqlx::query(MARK).bind(seq).execute(&mut connection).await?;
        }
    }
}
