//! A consumer group's topics as a route's origin.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::Subscription;
use super::continuity::{self, Cause, Gap};
use super::offsets::{Outsider, Partition, Resumptions};
use super::source::KafkaOpener;
use crate::base::threads::blocking;
use crate::contract::{
    Origin, OriginTraits, Outlook, Plan, PlanContext, Prepared, Report, Sharing, StoreSearch,
    Teardown, Trace,
};
use crate::spec::{RouteSpec, Settings};
use crate::store::{Home, Positions, RouteRecord, Store};
use crate::{Error, Finding, Result};

const STATUS_TIME_LIMIT: Duration = Duration::from_secs(5);

pub(in crate::consumer) struct KafkaOrigin {
    route: Arc<RouteSpec>,
    subscription: Arc<Subscription>,
}

impl KafkaOrigin {
    pub(in crate::consumer) fn new(settings: &Settings, route: &Arc<RouteSpec>) -> Result<Self> {
        Ok(Self { route: route.clone(), subscription: Subscription::new(settings)?.into() })
    }

    async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&Outsider) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let subscription = self.subscription.clone();
        blocking(move || question(&Outsider::connect(&subscription)?)).await
    }

    /// Returns the partitions in which a gap is passed over.
    async fn plan_gaps<'p>(
        &self,
        mut gaps: Vec<Gap<'p>>,
        plan: &mut Plan,
    ) -> Result<Vec<&'p (String, i32)>> {
        let places = gaps.iter().map(|gap| gap.place).collect();
        // The brokers take no offsets from outside a group that has members, so those are theirs.
        let is_moved = |gap: &Gap<'_>| gap.cause == Cause::MovedByOthers;
        if gaps.iter().any(is_moved) && self.ask(|outsider| Ok(outsider.has_members())).await? {
            gaps.retain(|gap| !is_moved(gap));
        }
        match continuity::describe(&gaps) {
            None => plan.note("offsets", None),
            Some(problem)
                if self.subscription.offset_reset().is_some() && !gaps.iter().any(is_moved) =>
            {
                let problem = format!("{problem}; going on, as auto.offset.reset says");
                plan.note("offsets", [Finding::warning(problem, "none is needed")]);
            }
            Some(problem) => {
                let afterwards = "if Kafka still has them, reset the group's offsets instead";
                plan.gap("offsets", &continuity::name(&gaps), problem, afterwards);
            }
        }
        Ok(places)
    }
}

impl fmt::Display for KafkaOrigin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.subscription.fmt(f)
    }
}

#[async_trait]
impl Origin for KafkaOrigin {
    fn traits(&self) -> OriginTraits {
        OriginTraits {
            shares_itself: true,
            keeps_topics: true,
            how_to_look: "to see a topic's records, use Kafka's own tools",
            how_to_resend: "to read topics again, reset the group's offsets with Kafka's own tools",
        }
    }

    fn require_runnable(&self) -> Result<()> {
        self.subscription.require_complete()
    }

    async fn find_store(&self, search: StoreSearch<'_>) -> Result<Option<(Store, bool)>> {
        let schema = self.route.state_schema.as_deref();
        if let Some(given) = search.given {
            return Ok(Some((
                Store::Tables(Home::alone(given, &self.route.key, schema).require().await?),
                false,
            )));
        }
        let Some(destination) = search.destination else { return Ok(None) };
        let Some((db, inbox)) = destination.home().await? else { return Ok(None) };
        Ok(Some((Store::Tables(Home::beside(&db, &inbox, schema).require().await?), true)))
    }

    async fn plan(&self, context: &PlanContext<'_>, plan: &mut Plan) -> Result<Option<Prepared>> {
        let (key, before) = (&self.route.key, context.now.record);
        let mut recorded = match context.now.tables().filter(|_| before.is_some()) {
            Some(tables) => tables.positions(key).await?,
            None => Positions::new(),
        };
        let known = recorded.clone();
        let survey = self
            .ask(move |outsider| Ok((outsider.partitions(&known)?, outsider.cluster_id())))
            .await;
        let Some((partitions, cluster)) = plan.require("source", survey)? else { return Ok(None) };

        let mut record = before.cloned().unwrap_or_else(|| RouteRecord::new(key));
        record.source = Some(format!("kafka://{}", self.subscription.brokers));
        if let Some((old, _)) =
            record.server.as_ref().zip(cluster.as_ref()).filter(|(old, new)| old != new)
        {
            let problem = "this is not the Kafka cluster that the route has read, so events from that one may be missing";
            plan.gap(
                "offsets",
                old,
                problem.to_owned(),
                "to read both clusters, give this route another --name",
            );
            recorded.clear();
        }
        record.server = cluster.or(record.server);
        let gaps = partitions.iter().filter_map(|partition| {
            continuity::find(partition, &recorded, &record.id, context.is_store_in_destination)
        });
        let passed_over = self.plan_gaps(gaps.collect(), plan).await?;

        let may_rewind = self.subscription.may_rewind();
        let (mut resumptions, mut positions) = (Resumptions::new(), Positions::new());
        for Partition { place, committed, low, high, .. } in &partitions {
            let is_in_range = |offset: &i64| (low..=high).contains(&offset);
            let in_range = committed.filter(is_in_range);
            let known = recorded.get(place).filter(|_| !passed_over.contains(&place));
            let resumption = match (*committed, known.copied().filter(is_in_range)) {
                (None, known) => known.filter(|_| !may_rewind),
                (Some(committed), Some(known))
                    if known < committed && context.is_store_in_destination =>
                {
                    Some(known)
                }
                (Some(_), _) => (in_range.is_none() && may_rewind).then_some(*low),
            };
            resumptions.extend(resumption.map(|offset| (place.clone(), (*committed, offset))));
            if known.is_none() {
                positions.insert(place.clone(), in_range.unwrap_or(*low));
            }
        }
        let mut traces: Vec<_> =
            partitions.iter().filter_map(|partition| partition.trace.clone()).collect();
        traces.sort_by(|a, b| a.id.cmp(&b.id));
        traces.dedup();
        // Nothing would tell the old members to stop, and each would keep its share of the partitions.
        let is_foreign = |trace: &&Trace| {
            trace.id != record.id && (trace.has_store || context.now.store.is_some())
        };
        if let Some(other) =
            traces.iter().find(is_foreign).filter(|_| context.takes_over(&self.route))
            && self.ask(|outsider| Ok(outsider.has_members())).await?
        {
            let problem = format!("the group still has members that send to {}", other.destination);
            plan.refuse("route", Error::outage(problem).with_fix("stop them"));
        }
        let opener = Box::new(KafkaOpener {
            subscription: self.subscription.clone(),
            resumptions,
            positions,
        });
        Ok(Some(Prepared { record, displaced: None, traces, sharing: Sharing::BySource, opener }))
    }

    async fn topics(&self, _: Outlook<'_>) -> Result<Vec<String>> {
        Ok(self.subscription.named_topics().cloned().collect())
    }

    /// A running relay reports a gap itself. Otherwise Kafka is asked, if it answers.
    async fn status(&self, now: Outlook<'_>, report: &mut Report) -> Result<()> {
        report.mode = Some("consume".to_owned());
        let is_led = report.relays.as_ref().is_some_and(|relays| relays.lanes_led > 0);
        if is_led || now.record.is_none() || self.require_runnable().is_err() {
            return Ok(());
        }
        let context = PlanContext {
            now,
            is_state_known: true,
            is_store_in_destination: self.route.state.is_none(),
            is_starting: false,
            wants_warnings: false,
        };
        let mut plan = Plan::new(&self.route);
        if let Ok(Ok(Some(_))) =
            tokio::time::timeout(STATUS_TIME_LIMIT, self.plan(&context, &mut plan)).await
        {
            report.note_plan(&plan);
        }
        Ok(())
    }

    /// A cluster that is gone must not keep the route's state alive.
    async fn teardown(&self, _: Outlook<'_>, plan: &mut Teardown) -> Result<()> {
        let what = "the route's name in the metadata of the group's offsets";
        let partitions = async {
            self.subscription.require_complete()?;
            self.ask(|outsider| outsider.partitions(&Positions::new())).await
        };
        match partitions.await {
            Ok(partitions) if partitions.iter().all(|partition| partition.trace.is_none()) => {}
            Ok(_) => {
                let subscription = self.subscription.clone();
                let erase = blocking(move || Outsider::connect(&subscription)?.erase_traces());
                plan.remove(what, "a user of the group, while the group has no members", erase);
            }
            Err(error) => plan.leftovers.push(format!("{what}: {}", error.message())),
        }
        plan.leftovers.push("the inbox, and the group's offsets in Kafka".to_owned());
        Ok(())
    }
}
