//! The routes that are shown, which a reload may change.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use axum::extract::FromRef;
use futures_util::future::{BoxFuture, OptionFuture, join};
use postroom_engine::Route;
use postroom_engine::cli::Monitor;
use tokio::task::AbortHandle;

use super::watched::Watched;
use crate::failure::Failure;

/// The routes as a request finds them.
pub(super) type Board = Arc<[Arc<Watched>]>;

type Tenants = Arc<Mutex<Vec<Arc<Shown>>>>;

const TENANTS_INTERVAL: Duration = Duration::from_secs(2);
/// An outage of the sink is every tenant's.
const MAX_TENANTS_SHOWN: usize = 50;

#[derive(Clone, Default)]
pub(crate) struct LiveBoard(Arc<Mutex<Vec<Arc<Shown>>>>);

struct Shown {
    route: Route,
    watched: Arc<Watched>,
    /// Those of its tenants that need attention.
    tenants: Tenants,
    refreshing: AbortHandle,
}

impl Shown {
    fn new(route: Route, monitor: Option<Arc<Monitor>>) -> Result<Arc<Self>, Failure> {
        let (watched, tenants) =
            (Arc::new(Watched::new(route.clone(), monitor)?), Tenants::default());
        let following =
            route.has_tenants().then(|| follow_tenants(watched.clone(), tenants.clone()));
        let refreshing =
            tokio::spawn(join(watched.clone().keep_fresh(), OptionFuture::from(following)));
        Ok(Arc::new(Self { route, watched, tenants, refreshing: refreshing.abort_handle() }))
    }
}

/// Asking after every tenant would cost more than relaying them does.
fn follow_tenants(parent: Arc<Watched>, shown: Tenants) -> BoxFuture<'static, ()> {
    Box::pin(async move {
        loop {
            if let Ok(routes) = parent.admin.tenants_in_trouble().await {
                let shown = &mut *shown.lock().unwrap_or_else(PoisonError::into_inner);
                let show = |route: Route| {
                    let old = shown.iter().find(|old| old.route.tenant() == route.tenant());
                    old.cloned().or_else(|| Shown::new(route, None).ok())
                };
                *shown = routes.into_iter().take(MAX_TENANTS_SHOWN).filter_map(show).collect();
            }
            tokio::time::sleep(TENANTS_INTERVAL).await;
        }
    })
}

impl Drop for Shown {
    fn drop(&mut self) {
        self.refreshing.abort();
    }
}

impl LiveBoard {
    /// Each route comes with its relay in this process, if it has one. One that is as before keeps its history.
    pub(crate) fn show(&self, routes: Vec<(Route, Option<Arc<Monitor>>)>) -> Result<(), Failure> {
        let board = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let shown = |(route, monitor): (Route, Option<Arc<Monitor>>)| {
            let is_same = |old: &&Arc<Shown>| {
                old.watched.monitor.as_ref().map(Arc::as_ptr) == monitor.as_ref().map(Arc::as_ptr)
                    && old.route.has_same_settings(&route)
            };
            if let Some(old) = board.iter().find(is_same) {
                return Ok(old.clone());
            }
            Shown::new(route, monitor)
        };
        *board = routes.into_iter().map(shown).collect::<Result<_, Failure>>()?;
        Ok(())
    }
}

impl FromRef<LiveBoard> for Board {
    fn from_ref(live: &LiveBoard) -> Self {
        let board = live.0.lock().unwrap_or_else(PoisonError::into_inner);
        let with_tenants = |shown: &Arc<Shown>| {
            let tenants = shown.tenants.lock().unwrap_or_else(PoisonError::into_inner);
            Vec::from_iter([shown].into_iter().chain(tenants.iter()).map(|it| it.watched.clone()))
        };
        board.iter().flat_map(with_tenants).collect()
    }
}
