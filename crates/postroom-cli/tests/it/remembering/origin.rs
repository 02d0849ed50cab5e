//! The source of a route of any kind, so that one test can hold every kind to the same behaviour.

use anyhow::{Result, ensure};
use testkit::{Database, Kafka, Postgres, Record};

use super::route::Route;
use crate::capture::shop::{Shop, seen};
use crate::consuming::Orders;
use crate::fixture::{BARE_COLUMNS, Outbox, Source};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Poll,
    Tail,
    MySql,
    Sqlite,
    Capture,
    Connector,
    Router,
    Consumer,
}

pub(super) enum Origin {
    Outbox(Outbox),
    /// The table `orders`, with `--capture`.
    Capture(Shop),
    /// The same table, with a connector's file.
    Connector(Shop),
    /// A connector with the outbox router. Only its records have the ids that an inbox needs.
    Router(Outbox, Box<Shop>),
    Consumer(Orders),
}

const ROUTER: [(&str, &str); 7] = [
    ("table.include.list", "public.outbox"),
    ("transforms", "outbox"),
    ("transforms.outbox.type", "io.debezium.transforms.outbox.EventRouter"),
    ("transforms.outbox.table.field.event.key", "aggregate_id"),
    ("transforms.outbox.route.by.field", "aggregate_type"),
    ("key.converter", "org.apache.kafka.connect.storage.StringConverter"),
    ("value.converter", "org.apache.kafka.connect.storage.StringConverter"),
];

impl Kind {
    pub(super) const OUTBOXES: [Self; 4] = [Self::Poll, Self::Tail, Self::MySql, Self::Sqlite];
}

impl Origin {
    /// One that postroom has never touched.
    pub(super) async fn new(kind: Kind) -> Result<Self> {
        Ok(match kind {
            Kind::Poll => Self::Outbox(adopted(Source::Poll).await?),
            Kind::Tail => Self::Outbox(adopted(Source::Tail).await?),
            Kind::MySql => Self::Outbox(adopted(Source::MySql).await?),
            Kind::Sqlite => Self::Outbox(adopted(Source::Sqlite).await?),
            Kind::Capture => Self::Capture(Shop::new().await?),
            Kind::Connector => Self::Connector(Shop::new().await?),
            Kind::Router => {
                let shop = Shop::new().await?;
                shop.database.create_table("outbox", BARE_COLUMNS).await?;
                Self::Router(Outbox::in_database(shop.database.clone(), Source::Tail), shop.into())
            }
            Kind::Consumer => Self::Consumer(Orders::new().await?),
        })
    }

    pub(super) fn to(&self, destination: &str) -> Result<Route> {
        let from = |url: &str| Route::default().flag("--from", url).flag("--to", destination);
        Ok(match self {
            Self::Outbox(outbox) => route_of(outbox, destination),
            Self::Capture(shop) => {
                from(&shop.url).args("--capture orders --topic {database}.{schema}.{table}")
            }
            Self::Connector(shop) => connector(shop, &[], destination)?,
            Self::Router(_, shop) => connector(shop, &ROUTER, destination)?,
            Self::Consumer(orders) => from(&orders.kafka.url())
                .flag("--subscribe", orders.topic())
                .flag("--group", &orders.name),
        })
    }

    /// Commits events. Up to seven of one call have different keys.
    pub(super) async fn write(&mut self, count: usize) -> Result<()> {
        match self {
            Self::Outbox(outbox) | Self::Router(outbox, _) => outbox.write(count).await,
            Self::Capture(shop) | Self::Connector(shop) => add_orders(shop, count).await,
            Self::Consumer(orders) => orders.place(count).await.map(drop),
        }
    }

    /// Fails unless `records` are all that was written, each once.
    pub(super) async fn check(&self, records: &[Record]) -> Result<()> {
        match self {
            Self::Outbox(outbox) | Self::Router(outbox, _) => {
                outbox.ledger.check_exactly_once(records)
            }
            Self::Consumer(orders) => orders.ledger.check_exactly_once(records),
            Self::Capture(shop) | Self::Connector(shop) => {
                shop.check_fold(&["orders"], &seen(records)?).await?;
                let (rows, read) = (shop.database.count("orders").await?, records.len());
                ensure!(rows > 0 && rows == read, "{rows} rows gave {read} records");
                Ok(())
            }
        }
    }

    /// None for a consumer.
    pub(super) fn database(&self) -> Option<&Database> {
        match self {
            Self::Outbox(outbox) | Self::Router(outbox, _) => Some(&outbox.database),
            Self::Capture(shop) | Self::Connector(shop) => Some(&shop.database),
            Self::Consumer(_) => None,
        }
    }

    /// The topic that its events have. No other test uses it.
    pub(super) fn topic(&self) -> String {
        match self {
            Self::Outbox(outbox) | Self::Router(outbox, _) => outbox.topic(),
            Self::Capture(shop) | Self::Connector(shop) => topic_of(shop),
            Self::Consumer(orders) => orders.topic(),
        }
    }

    /// The shared broker, on which the topic of an outbox or a capture now exists.
    pub(super) async fn kafka(&self) -> Result<&'static Kafka> {
        let kafka = Kafka::shared().await?;
        kafka.create_topic(&self.topic(), 1).await?;
        Ok(kafka)
    }
}

/// An outbox that the application made, with a sequence and a marker. It has no state tables yet.
pub(super) async fn adopted(source: Source) -> Result<Outbox> {
    adopted_with(source, "published_at timestamptz").await
}

pub(super) async fn adopted_with(source: Source, marker: &str) -> Result<Outbox> {
    let sequence = if source == Source::Sqlite { "" } else { "seq bigserial," };
    Outbox::existing(source, &format!("{sequence} {BARE_COLUMNS}, {marker}")).await
}

pub(super) fn route_of(outbox: &Outbox, destination: &str) -> Route {
    let route = Route::default().flag("--from", &outbox.url).flag("--mode", outbox.source.mode());
    route.flag("--to", destination).args(if outbox.accepts_disorder {
        "--accept-risk order"
    } else {
        ""
    })
}

/// A connector for the table `orders`, unless `options` name another.
pub(super) fn connector(shop: &Shop, options: &[(&str, &str)], destination: &str) -> Result<Route> {
    let options = [&[("table.include.list", "public.orders")], options].concat();
    let route = Route::default().arg(shop.connector_file(&options)?.display().to_string());
    Ok(route.flag("--from", &shop.url).flag("--to", destination))
}

pub(super) fn topic_of(shop: &Shop) -> String {
    format!("{}.public.orders", shop.database.name())
}

/// Inserts rows whose ids go on from the highest.
pub(super) async fn add_orders(shop: &Shop, count: usize) -> Result<()> {
    let id = "n + (SELECT coalesce(max(id), 0) FROM orders)";
    let rows = format!("SELECT {id}, 0, 'new' FROM generate_series(1, {count}) n");
    shop.execute(&format!("INSERT INTO orders {rows}")).await
}

/// A shop whose relays may only replicate and read. Someone else owns the publications that a
/// capture and a connector look for.
pub(super) async fn read_only_shop() -> Result<Shop> {
    let (cluster, mut shop) = (Postgres::shared().await?, Shop::new().await?);
    let role = cluster.create_role("reader").await?;
    shop.url = cluster.url_as(&role, &shop.database);
    let rights = format!(
        "REVOKE CREATE ON SCHEMA public FROM PUBLIC;
         ALTER ROLE {role} REPLICATION; GRANT SELECT ON orders TO {role};
         CREATE PUBLICATION postroom_capture FOR TABLE orders;
         CREATE PUBLICATION dbz_publication FOR TABLE orders"
    );
    shop.execute(&rights).await?;
    Ok(shop)
}

/// An empty database that exists, as a SQLite file doesn't until it is opened.
pub(super) async fn empty_database(source: Source) -> Result<Database> {
    let database = source.database().await?;
    database.execute("SELECT 1").await?;
    Ok(database)
}

pub(super) const DROP_SLOTS: &str = "
    SELECT pg_drop_replication_slot(slot_name)
    FROM pg_replication_slots WHERE database = current_database()";
pub(super) const ADVANCE_SLOTS: &str = "
    SELECT pg_replication_slot_advance(slot_name, pg_current_wal_flush_lsn())
    FROM pg_replication_slots WHERE database = current_database()";

/// Runs one of the above, once the server has noticed that the last relay is gone.
pub(super) async fn harm_slots(database: &Database, harm: &str) -> Result<()> {
    let in_use = "pg_replication_slots WHERE database = current_database() AND active";
    let are_free = async || Ok(database.count(in_use).await? == 0);
    testkit::wait_until("the slots are free", are_free).await?;
    database.execute(harm).await
}
