//! How fast postroom tails a backlog into each broker, against that broker's own client library.

use std::env::current_exe;

use anyhow::{Context, Result};
use testkit::{Kafka, Nats, RabbitMq, Record, Redis};

use crate::bench::figures::{Series, at_least, print_table};
use crate::bench::load::load;
use crate::bench::measure::{Usage, measure};
use crate::bench::publishers::{PUBLISH, TOPIC};
use crate::bench::{Bench, DRAIN};

const LEAST_SHARE_OF_CLIENT: f64 = 0.5;
const KAFKA_PARTITIONS: i32 = 4;

#[derive(Clone, Copy)]
enum Kind {
    Kafka,
    Nats,
    RabbitMq,
    Redis,
}

/// Each with the names of its two rows.
const KINDS: [(Kind, &str, &str); 4] = [
    (Kind::Kafka, "rdkafka alone", "postroom to Kafka"),
    (Kind::Nats, "async-nats alone", "postroom to NATS"),
    (Kind::RabbitMq, "lapin alone", "postroom to RabbitMQ"),
    (Kind::Redis, "redis alone", "postroom to Redis"),
];

enum Broker {
    Kafka(Box<Kafka>),
    Nats(Box<Nats>),
    RabbitMq(Box<RabbitMq>),
    Redis(Box<Redis>),
}

pub(crate) async fn run(bench: &Bench, runs: usize) -> Result<()> {
    let series = |name| Series { name, events: bench.events, runs: Vec::new() };
    let mut source = series("bare reader of the slot");
    let mut pairs = KINDS.map(|(_, client, postroom)| [series(client), series(postroom)]);
    for run in 1..=runs {
        eprintln!("brokers: run {run} of {runs}");
        source.runs.push(bench.tail().await?.0);
        // Each contender has a new server, which is as cold for one as for the other.
        for ((kind, ..), [client, postroom]) in KINDS.into_iter().zip(&mut pairs) {
            client.runs.push(publish(bench, Broker::start(kind).await?)?);
            postroom.runs.push(relay(bench, Broker::start(kind).await?).await?);
        }
    }

    print_table(
        "Tailing into a broker",
        &Vec::from_iter([&source].into_iter().chain(pairs.as_flattened())),
    );
    println!();
    for [client, postroom] in &pairs {
        let (rate, own) = (postroom.events_per_second(), client.events_per_second());
        let target = source.events_per_second().min(own * LEAST_SHARE_OF_CLIENT);
        at_least(&format!("{}, share of {}", postroom.name, client.name), rate / own, target / own);
    }
    Ok(())
}

fn publish(bench: &Bench, broker: Broker) -> Result<Usage> {
    Ok(measure(current_exe()?, &format!("{PUBLISH} {} {}", broker.url(), bench.events))?.0)
}

async fn relay(bench: &Bench, broker: Broker) -> Result<Usage> {
    let database = bench.empty_outbox().await?;
    let (from, to) = (database.url(), broker.url());
    let tail = format!("{DRAIN} --mode tail --on-sent keep --from {from} --to {to}");
    measure(&bench.postroom, &tail).context("can't create the slot")?;
    load(&database, bench.events).await?;
    let (usage, _) = measure(&bench.postroom, &tail)?;
    bench.check_and_drop(database, &broker.read().await?).await?;
    Ok(usage)
}

impl Broker {
    async fn start(kind: Kind) -> Result<Self> {
        let broker = match kind {
            Kind::Kafka => Self::Kafka(Kafka::private().await?.into()),
            Kind::Nats => Self::Nats(Nats::plain().await?.into()),
            Kind::RabbitMq => Self::RabbitMq(RabbitMq::private().await?.into()),
            Kind::Redis => Self::Redis(Redis::new().await?.into()),
        };
        match &broker {
            Self::Kafka(kafka) => kafka.create_topic(TOPIC, KAFKA_PARTITIONS).await?,
            Self::Nats(nats) => nats.set_stream(|_| ()).await?,
            Self::RabbitMq(rabbitmq) => rabbitmq.create_queue(TOPIC).await?,
            Self::Redis(_) => {}
        }
        Ok(broker)
    }

    fn url(&self) -> String {
        match self {
            Self::Kafka(kafka) => kafka.url(),
            Self::Nats(nats) => nats.url(),
            Self::RabbitMq(rabbitmq) => rabbitmq.url(),
            Self::Redis(redis) => redis.url(),
        }
    }

    async fn read(&self) -> Result<Vec<Record>> {
        match self {
            Self::Kafka(kafka) => kafka.read(TOPIC).await,
            Self::Nats(nats) => nats.read().await,
            Self::RabbitMq(rabbitmq) => rabbitmq.take(TOPIC).await,
            Self::Redis(redis) => redis.read(TOPIC).await,
        }
    }
}
