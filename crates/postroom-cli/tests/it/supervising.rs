//! Several routes in one process: one that fails, and a config file that changes.

use anyhow::Result;
use testkit::{Relay, Sandbox};

use crate::fixture::{Outbox, Source, postroom};
use crate::watching::{LISTEN, address_of, get};

fn route(name: &str, outbox: &Outbox, more: &str) -> String {
    let (url, mode) = (&outbox.url, outbox.source.mode());
    format!("[routes.{name}]\nfrom = '{url}'\nto = 'stdout'\nmode = '{mode}'\n{more}\n")
}

async fn wait_for_page(relay: &Relay, path: &str, code: u16, text: &str) -> Result<()> {
    let url = address_of(relay).await? + path;
    let shows = async || get(&url).await.map(|page| page.0 == code && page.1.contains(text));
    relay.wait_until(&format!("/{path} gives {code} and {text:?}"), shows).await
}

#[tokio::test]
async fn a_failed_route_stays_visible_while_the_others_go_on() -> Result<()> {
    let (mut sound, broken) = (Outbox::new(Source::Poll).await?, Outbox::new(Source::Poll).await?);
    let folder = Sandbox::new("config")?;
    let routes = route("sound", &sound, "") + &route("broken", &broken, "");
    let run = postroom("run").arg(folder.write("routes.toml", routes)?);
    let relay = run.clone().args(LISTEN).spawn()?;
    wait_for_page(&relay, "readyz", 200, "").await?;

    broken.database.execute("ALTER TABLE outbox RENAME TO aside").await?;
    relay.wait_for_log(r#"route "broken" has failed"#).await?;
    wait_for_page(&relay, "readyz", 503, "broken: failed").await?;
    wait_for_page(&relay, "metrics", 200, r#"postroom_relay_failed{route="broken"} 1"#).await?;
    wait_for_page(&relay, "api/routes", 200, "does not exist").await?;
    sound.write(5).await?;
    sound.wait_until_sent(&relay).await?;

    broken.database.execute("ALTER TABLE aside RENAME TO outbox").await?;
    assert!(relay.reload().await?.contains("1 restarted, 0 removed, 1 unchanged"));
    wait_for_page(&relay, "readyz", 200, "").await?;
    broken.database.execute("ALTER TABLE outbox RENAME TO aside").await?;
    wait_for_page(&relay, "readyz", 503, "broken: failed").await?;
    let mut records = relay.terminate().await?.records()?;

    // A bounded run finishes the others, and then fails.
    sound.write(5).await?;
    let exit = run.clone().arg("--once").exits(1).await?;
    exit.explains(&[r#"route "broken""#, "does not exist"])?;
    records.extend(exit.records()?);

    sound.database.execute("ALTER TABLE outbox RENAME TO aside").await?;
    run.exits(1).await?.explains(&[r#"route "broken""#, r#"route "sound""#])?;
    sound.ledger.check_exactly_once(&records)
}

#[tokio::test]
async fn a_reload_touches_only_the_routes_that_changed() -> Result<()> {
    let (mut kept, mut changed) =
        (Outbox::new(Source::Poll).await?, Outbox::new(Source::Tail).await?);
    let (mut removed, mut added) =
        (Outbox::new(Source::Sqlite).await?, Outbox::new(Source::Sqlite).await?);
    let folder = Sandbox::new("config")?;
    let first = route("kept", &kept, "")
        + &route("changed", &changed, "")
        + &route("removed", &removed, "");
    let relay = postroom("run").args(LISTEN).arg(folder.write("routes.toml", &first)?).spawn()?;
    wait_for_page(&relay, "readyz", 200, "removed").await?;

    let nowhere = route("kept", &kept, "") + "[routes.other]\nfrom = 'sqlite://x'";
    for bad in ["[routes", "", &nowhere] {
        folder.write("routes.toml", bad)?;
        assert!(relay.reload().await?.contains("nothing has changed"));
    }
    for outbox in [&mut changed, &mut removed] {
        outbox.write(5).await?;
        outbox.wait_until_sent(&relay).await?;
    }

    let second = route("added", &added, "")
        + &route("changed", &changed, "header = { kind = 'event_type' }")
        + &route("kept", &kept, "");
    folder.write("routes.toml", second)?;
    assert!(relay.reload().await?.contains("1 added, 1 restarted, 1 removed, 1 unchanged"));
    wait_for_page(&relay, "readyz", 200, "added").await?;
    assert!(!get(&(address_of(&relay).await? + "readyz")).await?.1.contains("removed"));
    removed.write(2).await?;
    for outbox in [&mut kept, &mut changed, &mut added] {
        outbox.write(5).await?;
        outbox.wait_until_sent(&relay).await?;
    }
    assert_eq!(kept.database.value("SELECT epoch FROM postroom.postroom_leases").await?, "1");
    let records = relay.terminate().await?.records()?;
    assert_eq!(removed.unsent().await?, 2);
    let of = |outbox: &Outbox| {
        Vec::from_iter(records.iter().filter(|record| record.topic == outbox.topic()).cloned())
    };
    let has_header = |r: &&testkit::Record| r.headers.iter().any(|(name, _)| name == "kind");
    assert_eq!(of(&changed).iter().filter(has_header).count(), 5);
    [kept, changed, added]
        .iter()
        .try_for_each(|outbox| outbox.ledger.check_exactly_once(&of(outbox)))
}
