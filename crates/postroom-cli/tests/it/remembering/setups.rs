//! Routes that are about to start, in good order and in every kind of trouble.

use anyhow::{Context, Result, bail};
use testkit::{Database, Kafka, Postgres, PostgresOptions, Proxy, Relay};

use super::dump::Dump;
use super::origin::{DROP_SLOTS, Kind, Origin, harm_slots, read_only_shop};
use super::route::Route;
use crate::capture::shop::Shop;
use crate::consuming::Kitchen;
use crate::fixture::{BARE_COLUMNS, Outbox, SMALL_LIMIT, Source, postroom};

/// The tables that a leader writes even when it is idle.
const KEPT_FRESH: [&str; 4] =
    ["postroom_leases", "postroom_relays", "postroom_positions", "postroom_writers"];

pub(super) struct Setup {
    pub(super) route: Route,
    origin: Origin,
    /// The route's destination, now or earlier.
    kitchen: Option<Kitchen>,
    /// The broker, if the route reads from it or writes to it.
    kafka: Option<&'static Kafka>,
    leader: Option<Relay>,
    _proxy: Option<Proxy>,
    _cluster: Option<Postgres>,
}

impl Setup {
    /// A route to stdout, with events waiting.
    async fn of(mut origin: Origin) -> Result<Self> {
        origin.write(3).await?;
        let kafka = if let Origin::Consumer(orders) = &origin { Some(orders.kafka) } else { None };
        let route = origin.to("stdout")?;
        Ok(Self { route, origin, kitchen: None, kafka, leader: None, _proxy: None, _cluster: None })
    }

    async fn new(kind: Kind) -> Result<Self> {
        Self::of(Origin::new(kind).await?).await
    }

    fn into_kitchen(self, kitchen: Kitchen) -> Result<Self> {
        Ok(Self { route: self.origin.to(kitchen.database.url())?, kitchen: Some(kitchen), ..self })
    }

    async fn into_kafka(self) -> Result<Self> {
        let kafka = Kafka::shared().await?;
        let route = self.origin.to(&kafka.url())?.args("--create-topics 1");
        Ok(Self { route, kafka: Some(kafka), ..self })
    }

    fn with(self, flags: &str) -> Self {
        Self { route: self.route.args(flags), ..self }
    }

    /// Delivers the events, and has more waiting.
    async fn ran(mut self) -> Result<Self> {
        self.route.drain().await?;
        self.origin.write(3).await?;
        Ok(self)
    }

    fn source(&self) -> Result<&Database> {
        self.origin.database().context("this kind of route reads from no database")
    }

    async fn after(self, sql: &str) -> Result<Self> {
        self.source()?.execute(sql).await?;
        Ok(self)
    }

    /// Has a new role run the route. It owns nothing, but may create state tables anywhere, so a
    /// refusal that comes too late shows. `rights` call it `ROLE_`.
    async fn run_by(mut self, rights: &str) -> Result<Self> {
        let (cluster, source) = (Postgres::shared().await?, self.source()?);
        let (role, name) = (cluster.create_role("relay").await?, source.name());
        let create = format!("GRANT CREATE ON DATABASE {name} TO ROLE_");
        let sql = format!("{create}; GRANT CREATE ON SCHEMA public TO ROLE_; {rights}");
        source.execute(&sql.replace("ROLE_", &role)).await?;
        let url = cluster.url_as(&role, source);
        match &mut self.origin {
            Origin::Outbox(outbox) => outbox.url = url,
            Origin::Capture(shop) | Origin::Connector(shop) => shop.url = url,
            Origin::Router(_, shop) => shop.url = url,
            Origin::Consumer(_) => bail!("a consumer reads from no database"),
        }
        Ok(Self { route: self.origin.to("stdout")?, ..self })
    }

    pub(super) async fn dump(&self) -> Result<Dump> {
        let restless: &[&str] = if self.leader.is_some() { &KEPT_FRESH } else { &[] };
        let mut dump = Dump::default();
        let inbox = self.kitchen.as_ref().map(|kitchen| &kitchen.database);
        for database in self.origin.database().into_iter().chain(inbox) {
            dump.add_database(database, restless).await?;
        }
        if let Some(kafka) = self.kafka {
            let name = match &self.origin {
                Origin::Consumer(orders) => &orders.name,
                _ => self.source()?.name(),
            };
            dump.add_topics(kafka, name).await?;
        }
        Ok(dump)
    }

    /// The shared cluster has only so many.
    pub(super) async fn free_slots(&self) -> Result<()> {
        match self.origin.database().filter(|source| source.url().starts_with("postgres")) {
            Some(source) => harm_slots(source, DROP_SLOTS).await,
            None => Ok(()),
        }
    }
}

/// The table that a route of this kind reads, and the publication that it looks for.
fn names(kind: Kind) -> (&'static str, &'static str) {
    match kind {
        Kind::Capture => ("orders", "postroom_capture"),
        Kind::Connector => ("orders", "dbz_publication"),
        _ => ("outbox", "postroom_outbox"),
    }
}

pub(super) async fn first_start(kind: Kind) -> Result<Setup> {
    Setup::new(kind).await?.into_kitchen(Kitchen::new(Source::Sqlite).await?)
}

pub(super) async fn second_start(kind: Kind) -> Result<Setup> {
    first_start(kind).await?.ran().await
}

pub(super) async fn first_start_after_init(kind: Kind) -> Result<Setup> {
    let setup = Setup::new(kind).await?.after("DROP TABLE outbox").await?;
    postroom("init").arg(setup.source()?.url()).succeeds().await?;
    Setup::of(setup.origin).await
}

pub(super) async fn topic_to_create(kind: Kind) -> Result<Setup> {
    Setup::new(kind).await?.into_kafka().await
}

pub(super) async fn broker_out_of_reach(kind: Kind) -> Result<Setup> {
    let setup = Setup::new(kind).await?;
    let proxy = Proxy::start(Kafka::shared().await?.port()).await?;
    proxy.cut();
    let route = setup.origin.to(&format!("kafka://127.0.0.1:{}", proxy.port()))?;
    Ok(Setup { route, _proxy: Some(proxy), ..setup })
}

pub(super) async fn missing_topic(kind: Kind) -> Result<Setup> {
    let mut setup = Setup::new(kind).await?;
    if let Origin::Consumer(orders) = &mut setup.origin {
        orders.name += "missing";
    }
    setup.into_kitchen(Kitchen::new(Source::Sqlite).await?)
}

pub(super) async fn missing_table(kind: Kind) -> Result<Setup> {
    Setup::new(kind).await?.after(&format!("DROP TABLE {}", names(kind).0)).await
}

pub(super) async fn no_marker(kind: Kind) -> Result<Setup> {
    Setup::new(kind).await?.after("ALTER TABLE outbox DROP COLUMN published_at").await
}

pub(super) async fn no_order_trigger(kind: Kind) -> Result<Setup> {
    let mut outbox = match kind {
        Kind::MySql => Outbox::new(Source::MySql).await?,
        _ => {
            Outbox::existing(Source::Poll, &format!("{BARE_COLUMNS}, sent_at timestamptz")).await?
        }
    };
    outbox.accepts_disorder = false;
    Setup::of(Origin::Outbox(outbox)).await
}

pub(super) async fn doubtful_column(kind: Kind) -> Result<Setup> {
    let source = if kind == Kind::Tail { Source::Tail } else { Source::Poll };
    let columns = format!("{BARE_COLUMNS}, sent_at timestamptz, cancelled_at timestamptz");
    Setup::of(Origin::Outbox(Outbox::existing(source, &columns).await?)).await
}

pub(super) async fn unlogged_outbox(kind: Kind) -> Result<Setup> {
    let unlog = "DROP PUBLICATION IF EXISTS postroom_outbox; ALTER TABLE outbox SET UNLOGGED";
    Setup::new(kind).await?.after(unlog).await
}

pub(super) async fn hidden_rows(kind: Kind) -> Result<Setup> {
    let rights = "ALTER TABLE outbox ENABLE ROW LEVEL SECURITY; GRANT ALL ON outbox TO ROLE_";
    Setup::new(kind).await?.run_by(rights).await
}

pub(super) async fn some_hidden_rows(kind: Kind) -> Result<Setup> {
    hidden_rows(kind).await?.after("CREATE POLICY own ON outbox USING (aggregate_id = 'own')").await
}

pub(super) async fn large_backlog(kind: Kind) -> Result<Setup> {
    let mut setup = topic_to_create(kind).await?;
    setup.origin.write(10_000).await?;
    Ok(setup)
}

async fn published(kind: Kind) -> Result<Setup> {
    let (table, publication) = names(kind);
    Setup::new(kind)
        .await?
        .after(&format!("CREATE PUBLICATION {publication} FOR TABLE {table}"))
        .await
}

pub(super) async fn role_that_may_not_read(kind: Kind) -> Result<Setup> {
    Ok(published(kind).await?.run_by("ALTER ROLE ROLE_ REPLICATION").await?.with("--start all"))
}

pub(super) async fn role_that_may_not_mark(kind: Kind) -> Result<Setup> {
    let rights = "ALTER ROLE ROLE_ REPLICATION; GRANT SELECT ON outbox TO ROLE_";
    published(kind).await?.run_by(rights).await
}

pub(super) async fn role_that_may_not_replicate(kind: Kind) -> Result<Setup> {
    Setup::new(kind).await?.run_by(&format!("ALTER TABLE {} OWNER TO ROLE_", names(kind).0)).await
}

pub(super) async fn role_that_can_keep_no_state(kind: Kind) -> Result<Setup> {
    let origin = if kind == Kind::Capture { Origin::Capture } else { Origin::Connector };
    Setup::of(origin(read_only_shop().await?)).await
}

pub(super) async fn no_replica_identity(kind: Kind) -> Result<Setup> {
    topic_to_create(kind).await?.after("ALTER TABLE orders DROP CONSTRAINT orders_pkey").await
}

pub(super) async fn table_out_of_its_publication(kind: Kind) -> Result<Setup> {
    second_start(kind).await?.after("ALTER PUBLICATION postroom_outbox DROP TABLE outbox").await
}

pub(super) async fn no_free_slot(kind: Kind) -> Result<Setup> {
    let settings = &["max_replication_slots = 1"];
    let cluster = Postgres::with(PostgresOptions { settings, tls: None }).await?;
    let origin = match kind {
        Kind::Capture => Origin::Capture(Shop::on(&cluster).await?),
        _ => Origin::Outbox(Outbox::on(&cluster, Source::Tail).await?),
    };
    let setup = Setup { _cluster: Some(cluster), ..Setup::of(origin).await? };
    setup.after("SELECT pg_create_physical_replication_slot('standby')").await
}

pub(super) async fn missing_inbox(kind: Kind) -> Result<Setup> {
    let kitchen = Kitchen::without_inbox(Source::Poll.database().await?).await?;
    Setup::new(kind).await?.into_kitchen(kitchen)
}

/// Into an inbox that the application made, so its database has no state tables yet.
async fn applying(kind: Kind, statement: &str) -> Result<Setup> {
    let kitchen = Kitchen::without_inbox(Source::Poll.database().await?).await?;
    kitchen.database.create_table("inbox", "message_id text PRIMARY KEY").await?;
    let setup = Setup::new(kind).await?.into_kitchen(kitchen)?;
    Ok(Setup { route: setup.route.flag("--apply", statement), ..setup })
}

pub(super) async fn unlogged_table(kind: Kind) -> Result<Setup> {
    let kitchen = Kitchen::new(Source::Poll).await?;
    kitchen.database.execute("ALTER TABLE meals SET UNLOGGED").await?;
    let setup = Setup::new(kind).await?.into_kitchen(kitchen)?;
    Ok(Setup { route: setup.route.flag("--apply", crate::consuming::COOK), ..setup })
}

pub(super) async fn unlogged_inbox(kind: Kind) -> Result<Setup> {
    let kitchen = Kitchen::new(Source::Poll).await?;
    kitchen.database.execute("ALTER TABLE inbox SET UNLOGGED").await?;
    Setup::new(kind).await?.into_kitchen(kitchen)
}

pub(super) async fn retention_without_processed_at(kind: Kind) -> Result<Setup> {
    Ok(applying(kind, crate::consuming::COOK).await?.with("--inbox-retention 1h"))
}

pub(super) async fn statement_on_a_missing_table(kind: Kind) -> Result<Setup> {
    applying(kind, "INSERT INTO maels (event) VALUES (:id)").await
}

pub(super) async fn statement_with_an_unknown_parameter(kind: Kind) -> Result<Setup> {
    applying(kind, "INSERT INTO meals (dish) VALUES (:paylod)").await
}

pub(super) async fn another_destination(kind: Kind) -> Result<Setup> {
    let setup = second_start(kind).await?;
    Ok(Setup { route: setup.origin.to("stdout")?, ..setup })
}

pub(super) async fn another_destination_taken_over(kind: Kind) -> Result<Setup> {
    Ok(another_destination(kind).await?.with("--take-over"))
}

pub(super) async fn another_owner(kind: Kind) -> Result<Setup> {
    Ok(second_start(kind).await?.with("--name other"))
}

pub(super) async fn parked_events_under_stop(kind: Kind) -> Result<Setup> {
    let mut setup = first_start(kind).await?;
    if let Origin::Outbox(outbox) = &mut setup.origin {
        outbox.commit_a_poison_event().await?;
    }
    setup.route.once().args(SMALL_LIMIT).exits(3).await?;
    Ok(Setup { route: setup.origin.to("stdout")?.args("--take-over --on-reject stop"), ..setup })
}

pub(super) async fn other_lanes_than_the_leader(kind: Kind) -> Result<Setup> {
    let setup = Setup::new(kind).await?;
    // The leader is to have nothing left to send.
    setup.route.once().args("--lanes 4").succeeds().await?;
    let leader = setup.route.command("run --lanes 4").start().await?;
    setup.route.wait_for_state(&leader, "ok").await?;
    Ok(Setup { leader: Some(leader), ..setup.with("--lanes 2") })
}

pub(super) async fn exactly_once_with_reused_ids(kind: Kind) -> Result<Setup> {
    let table = "DROP TABLE outbox; CREATE TABLE outbox (id integer PRIMARY KEY, payload text)";
    Ok(topic_to_create(kind).await?.after(table).await?.with("--exactly-once --on-sent delete"))
}

pub(super) async fn exactly_once_with_unmarked_rows(kind: Kind) -> Result<Setup> {
    Ok(no_marker(kind).await?.into_kafka().await?.with("--exactly-once"))
}

pub(super) async fn exactly_once_without_kafka(kind: Kind) -> Result<Setup> {
    Ok(Setup::new(kind).await?.with("--exactly-once"))
}

pub(super) async fn missing_state_table(kind: Kind) -> Result<Setup> {
    second_start(kind).await?.after("DROP TABLE postroom_parked").await
}

pub(super) async fn newer_format(kind: Kind) -> Result<Setup> {
    second_start(kind).await?.after("UPDATE postroom_formats SET version = 999").await
}

pub(super) async fn dropped_column(kind: Kind) -> Result<Setup> {
    second_start(kind).await?.after("ALTER TABLE outbox DROP COLUMN event_type").await
}

pub(super) async fn dropped_slot(kind: Kind) -> Result<Setup> {
    let setup = second_start(kind).await?;
    harm_slots(setup.source()?, DROP_SLOTS).await?;
    Ok(setup)
}

pub(super) async fn dropped_slot_of_kept_rows(_: Kind) -> Result<Setup> {
    let outbox = Outbox::existing(Source::Tail, BARE_COLUMNS).await?;
    let setup = Setup::of(Origin::Outbox(outbox)).await?.ran().await?;
    harm_slots(setup.source()?, DROP_SLOTS).await?;
    Ok(setup)
}

pub(super) async fn recreated_topic(kind: Kind) -> Result<Setup> {
    let kitchen = Kitchen::new(Source::Sqlite).await?;
    let setup = Setup::new(kind).await?.into_kitchen(kitchen)?.ran().await?;
    Kafka::shared().await?.recreate_topic(&setup.origin.topic(), 3).await?;
    Ok(setup)
}

pub(super) async fn expired_records(kind: Kind) -> Result<Setup> {
    let setup = second_start(kind).await?;
    Kafka::shared().await?.expire(&setup.origin.topic()).await?;
    Ok(setup)
}
