//! The routes that are shown, which a reload may change.

use std::sync::{Arc, Mutex, PoisonError};

use axum::extract::FromRef;
use postroom_engine::Route;
use postroom_engine::cli::Monitor;
use tokio::task::AbortHandle;

use super::watched::Watched;
use crate::failure::Failure;

/// The routes as a request finds them.
pub(super) type Board = Arc<[Arc<Watched>]>;

#[derive(Clone, Default)]
pub(crate) struct LiveBoard(Arc<Mutex<Vec<Arc<Shown>>>>);

struct Shown {
    route: Route,
    watched: Arc<Watched>,
    refreshing: AbortHandle,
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
            let watched = Arc::new(Watched::new(route.clone(), monitor)?);
            let refreshing = tokio::spawn(watched.clone().keep_fresh()).abort_handle();
            Ok(Arc::new(Shown { route, watched, refreshing }))
        };
        *board = routes.into_iter().map(shown).collect::<Result<_, Failure>>()?;
        Ok(())
    }
}

impl FromRef<LiveBoard> for Board {
    fn from_ref(live: &LiveBoard) -> Self {
        let board = live.0.lock().unwrap_or_else(PoisonError::into_inner);
        board.iter().map(|shown| shown.watched.clone()).collect()
    }
}
