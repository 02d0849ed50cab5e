//! Running a route for each of a pattern's tenants, under one lease and into one sink.
//!
//! Tenants run inside their parent's session, so they all end at once if that loses its lease or its
//! database. A tenant that fails is tried again by itself, since its schema may be only half made.

mod destination;
mod exchange;
mod tenant;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::stream::{self, FuturesUnordered};
use futures_util::{FutureExt, StreamExt};
use tokio::sync::Semaphore;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use self::destination::SharedDestination;
pub(super) use self::tenant::Patronage;
use self::tenant::Tenant;
use super::Run;
use super::resolved::FoundState;
use crate::base::threads::lock;
use crate::contract::{Destination, Outlook, SharedByTenants};
use crate::pipeline::{Ending, Sink};
use crate::spec::{Start, Tenancy, keys};
use crate::store::{HeldLanes, Notice, RouteRecord};
use crate::{Error, Result};

const DISCOVERY_INTERVAL: Duration = Duration::from_secs(1);
const REPORT_INTERVAL: Duration = Duration::from_millis(500);
/// A start takes some dozens of queries, which mustn't crowd out those of tenants that run.
const STARTS_AT_ONCE: usize = 3;

/// What a session's tenants have in common.
pub(super) struct Family<'a> {
    run: &'a Run<'a>,
    state: &'a FoundState,
    record: RouteRecord,
    lanes: HeldLanes,
    shared: SharedByTenants,
    destination: Arc<dyn Destination>,
    starts: Semaphore,
    warnings_logged: Arc<AtomicUsize>,
    tenants: Mutex<BTreeMap<String, Arc<Tenant>>>,
}

/// What an open route of many tenants is made of.
pub(super) struct Parts<'a> {
    pub(super) state: &'a FoundState,
    pub(super) record: RouteRecord,
    pub(super) lanes: Option<HeldLanes>,
    pub(super) shared: SharedByTenants,
    pub(super) sink: Box<dyn Sink>,
    /// As the destination was opened with.
    pub(super) layout: Option<String>,
    pub(super) is_starting: bool,
}

/// Returns how it ended, and how many events the tenants had parked by then.
pub(super) async fn serve(
    run: &Run<'_>,
    parts: Parts<'_>,
    stop: &CancellationToken,
) -> Result<(Ending, u64)> {
    let Parts { state, record, lanes, shared, sink, layout, is_starting } = parts;
    let (lanes, whole) = lanes
        .zip(run.route.destination.clone())
        .ok_or_else(|| Error::failed("tenants run only under a lease, and into a sink"))?;
    let (exchange, outlet) = exchange::open(sink);
    let family = Family {
        run,
        state,
        record,
        lanes,
        shared,
        destination: Arc::new(SharedDestination {
            whole,
            outlet,
            layout,
            identity: Default::default(),
        }),
        starts: Semaphore::new(STARTS_AT_ONCE),
        warnings_logged: Arc::default(),
        tenants: Mutex::default(),
    };
    let ending = tokio::select! {
        ending = family.run(is_starting, stop) => ending,
        fatal = exchange.run() => Err(fatal),
        never = family.keep_reporting() => match never {},
    };
    lock(&family.tenants).values().for_each(|tenant| tenant.hand_in_counts(run.monitor));
    ending
}

impl Family<'_> {
    async fn list(&self) -> Result<Vec<Tenancy>> {
        let now = Outlook { store: self.state.store.as_ref(), record: Some(&self.record) };
        self.run.route.origin.tenants(now).await
    }

    /// What a tenant without a record does with the rows that it finds.
    fn first_rows(&self, is_new: bool) -> Option<Start> {
        let given = self.run.route.settings.get(keys::START).copied();
        if is_new {
            Some(Start::All)
        } else {
            Start::for_tenant(given, self.state.record.is_none())
        }
    }

    async fn run(&self, is_starting: bool, stop: &CancellationToken) -> Result<(Ending, u64)> {
        let (once, mut running) = (self.run.route.spec.once, FuturesUnordered::new());
        let add = |tenancy: Tenancy, is_new: bool| {
            let takes_over = self.run.route.spec.take_over && is_starting && !is_new;
            let tenant = Arc::new(Tenant::new(tenancy, self.first_rows(is_new), takes_over, stop));
            lock(&self.tenants).insert(tenant.schema().to_owned(), tenant.clone());
            async move { (tenant.run(self).await, tenant) }.boxed()
        };
        running.extend(self.list().await?.into_iter().map(|tenancy| add(tenancy, false)));
        tracing::info!("tenants found: {}", running.len());
        let later = stream::repeat(()).then(|()| sleep(DISCOVERY_INTERVAL).then(|()| self.list()));
        let (mut later, mut parked, mut failed) = (later.boxed(), 0, Vec::new());
        let mut is_stopping = false;
        while !(running.is_empty() && (once || is_stopping)) {
            tokio::select! {
                () = stop.cancelled(), if !is_stopping => is_stopping = true,
                Some(listed) = later.next(), if !once => match listed {
                    Ok(listed) if !is_stopping => {
                        running.extend(self.compare(listed).into_iter().map(|new| add(new, true)));
                    }
                    Err(error) if !error.is_outage() => return Err(error),
                    _ => {}
                },
                Some((ending, tenant)) = running.next() => {
                    tenant.hand_in_counts(self.run.monitor);
                    lock(&self.tenants).remove(tenant.schema());
                    match ending {
                        Ok(count) => parked += count,
                        Err(error) => failed.push((tenant.schema().to_owned(), error)),
                    }
                }
            }
        }
        if !failed.is_empty() {
            let listed = self.list().await?;
            failed.retain(|(schema, _)| listed.iter().any(|tenancy| tenancy.schema == *schema));
            failed.iter().skip(1).for_each(|(schema, error)| blame(schema, error, 0).warn());
        }
        match failed.first() {
            Some((schema, error)) => Err(blame(schema, error, failed.len() - 1).given_up()),
            None => {
                Ok((if stop.is_cancelled() { Ending::Stopped } else { Ending::Finished }, parked))
            }
        }
    }

    /// Stops the tenants that have gone, and returns those that are new.
    fn compare(&self, mut listed: Vec<Tenancy>) -> Vec<Tenancy> {
        let tenants = lock(&self.tenants);
        for (schema, tenant) in tenants.iter() {
            if listed.binary_search_by(|it| it.schema.cmp(schema)).is_err() && tenant.dismiss() {
                tracing::info!("tenant \"{schema}\" has gone");
            }
        }
        listed.retain(|tenancy| !tenants.contains_key(&tenancy.schema));
        listed.iter().for_each(|new| tracing::info!("tenant \"{}\" is new", new.schema));
        listed
    }

    /// Adds the tenants' counts and troubles up, for this process and for `status`.
    async fn keep_reporting(&self) -> Infallible {
        let (Run { monitor, route, .. }, mut posted) = (self.run, None);
        loop {
            sleep(REPORT_INTERVAL).await;
            let (mut notices, mut problems) = (Vec::new(), Vec::new());
            for (schema, tenant) in lock(&self.tenants).iter() {
                tenant.hand_in_counts(monitor);
                let problem = tenant.problem();
                if problem.is_some() || tenant.has_waiting_events() {
                    notices.push(Notice {
                        schema: schema.clone(),
                        problem: problem.clone().map(Into::into),
                    });
                }
                problems.extend(problem.map(|problem| (schema.clone(), problem)));
            }
            let first =
                problems.first().map(|(schema, error)| blame(schema, error, problems.len() - 1));
            monitor.note_problem(first.as_ref());
            if let Some(tables) = self.state.tables().filter(|_| posted.as_ref() != Some(&notices))
                && tables.post_notices(&route.spec.key, &notices).await.is_ok()
            {
                posted = Some(notices);
            }
        }
    }
}

fn blame(schema: &str, error: &Error, others: usize) -> Error {
    error.clone().context(match others {
        0 => format!("tenant \"{schema}\""),
        _ => format!("tenant \"{schema}\", one of {} in trouble", others + 1),
    })
}
