//! What every kind of route must do alike, given a database for its state.

use anyhow::{Result, ensure};
use testkit::{Reply, Webhook};

use super::origin::Origin;
use super::route::{Route, output};

const OUTBOX_ADVICE: [&str; 4] =
    ["recovers from the table", "--mode poll", "marks or deletes rows", "--on-sent"];

/// Writes three events, of which `hook` rejects the first that it sees, and runs until that is
/// parked. From then on the hook takes everything.
pub(super) async fn park_one_of_three(
    origin: &mut Origin,
    route: &Route,
    hook: &Webhook,
) -> Result<()> {
    let (mut poison, taken) = (None, hook.read()?.len());
    hook.answer(move |request| {
        let is_poison = *poison.get_or_insert_with(|| request.body.clone()) == request.body;
        Reply::Status(if is_poison { 422 } else { 204 })
    });
    origin.write(3).await?;
    route.once().exits(3).await?;
    hook.answer(|_| Reply::Status(204));
    let counts = (route.parked().await?, hook.read()?.len() - taken);
    ensure!(counts == (1, 2), "parked and delivered: {counts:?}");
    Ok(())
}

/// An event stays parked across a restart, and is delivered once it is retried.
pub(super) async fn parks_and_retries(
    origin: &mut Origin,
    route: &Route,
    hook: &Webhook,
) -> Result<()> {
    park_one_of_three(origin, route, hook).await?;
    route.once().exits(3).await?;
    route.command("parked retry --all").succeeds().await?;
    route.drain().await?;
    ensure!(route.parked().await? == 0, "the event is still parked");
    origin.check(&hook.read()?).await
}

pub(super) async fn status_follows_relay_and_sink(
    origin: &mut Origin,
    route: &Route,
    hook: &Webhook,
) -> Result<()> {
    let is_down = async || {
        let status = route.status().await?;
        ensure!(status["state"] == "down", "with no relay: {status}");
        Ok(())
    };
    origin.write(1).await?;
    route.drain().await?;
    is_down().await?;
    let relay = route.command("run").start().await?;
    route.wait_for_state(&relay, "ok").await?;

    hook.crash();
    origin.write(1).await?;
    route.wait_for_state(&relay, "stalled").await?;
    let findings = route.status().await?["findings"].to_string();
    ensure!(findings.contains(&hook.port().to_string()), "no cause among {findings}");

    hook.start();
    relay.wait_until("the event arrives", async || Ok(hook.read()?.len() == 2)).await?;
    route.wait_for_state(&relay, "ok").await?;
    relay.terminate().await?;
    is_down().await?;
    origin.check(&hook.read()?).await
}

/// `check` and `status` must both fail, and give no fix that only an outbox has.
pub(super) async fn fails_without_an_outboxes_advice(route: &Route) -> Result<()> {
    for command in ["check", "status"] {
        let output = output(&route.command(command).exits(1).await?);
        let advice = OUTBOX_ADVICE.iter().find(|advice| output.contains(**advice));
        ensure!(advice.is_none(), "{command} says {advice:?} in:\n{output}");
    }
    Ok(())
}
