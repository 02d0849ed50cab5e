//! The child processes. Each prints a line once it has done some work, and runs until it is killed.

use std::io::Write;
use std::time::Duration;

use postroom::{Outbox, Outgoing, Uuid};
use postroom_engine::{Route, State};
use sqlx::{Connection, SqliteConnection};
use tokio::time::sleep;

use super::Result;
use super::design::{Design, KITCHEN, ORDERS, cook, open};

/// Between an order's two writes, and again between orders: about one trip over a network.
const PAUSE: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum Part {
    Shop,
    Relay,
    /// A relay that delivers what is left, and ends.
    LastRelay,
}

impl Part {
    pub(super) async fn play(self, design: Design) -> Result<()> {
        // The demo holds the other end of stdin, so no child outlives it.
        std::thread::spawn(|| {
            _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
            std::process::exit(1);
        });
        match self {
            Self::Shop => take_orders(design).await,
            Self::Relay => relay(design, route(design)?).await,
            Self::LastRelay => relay(design, route(design)?.with("once", "true")?).await,
        }
    }
}

async fn take_orders(design: Design) -> Result<()> {
    let (mut shop, mut kitchen) = (open(ORDERS.as_ref()).await?, open(KITCHEN.as_ref()).await?);
    loop {
        let order = Uuid::now_v7().to_string();
        match design {
            Design::SaveThenPublish => {
                save(&mut shop, &order).await?;
                sleep(PAUSE).await;
                cook(&mut kitchen, &order).await?;
            }
            Design::PublishThenSave => {
                cook(&mut kitchen, &order).await?;
                sleep(PAUSE).await;
                save(&mut shop, &order).await?;
            }
            Design::OutboxAlone | Design::OutboxWithInbox => {
                let mut tx = shop.begin().await?;
                save(&mut tx, &order).await?;
                sleep(PAUSE).await;
                Outbox::new()
                    .enqueue(&mut tx, Outgoing::new("order", &order, "order.paid"))
                    .await?;
                tx.commit().await?;
            }
        }
        writeln!(std::io::stdout(), "{order}")?;
        sleep(PAUSE).await;
    }
}

async fn save(shop: &mut SqliteConnection, order: &str) -> Result<()> {
    sqlx::query("INSERT INTO orders VALUES (?)").bind(order).execute(shop).await?;
    Ok(())
}

fn route(design: Design) -> Result<Route> {
    let route = Route::default().with("from", &format!("sqlite://{ORDERS}"))?;
    Ok(match design {
        Design::OutboxWithInbox => route
            .with("to", &format!("sqlite://{KITCHEN}"))?
            .with("apply", "INSERT INTO meals VALUES (:key)")?,
        _ => route.with("to", "stdout")?,
    })
}

async fn relay(design: Design, route: Route) -> Result<()> {
    let relay = route.start()?;
    // The other design's relay prints its records.
    if design == Design::OutboxWithInbox {
        let is_starting = |status: postroom_engine::Status| {
            status.delivered == 0 && !matches!(status.state, State::Stopped | State::Failed)
        };
        while is_starting(relay.status()) {
            sleep(PAUSE).await;
        }
        writeln!(std::io::stdout(), "relaying")?;
    }
    relay.wait().await?;
    Ok(())
}
