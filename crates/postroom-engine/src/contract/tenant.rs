//! What a route of many tenants gives each of them.
//!
//! A tenant that has had nothing to do for a moment ends its source, and dozes: it stays open, but
//! makes no query and has no timer. Whoever finds work for it rings its [`Bell`].

use std::any::Any;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use crate::Error;
use crate::base::threads::lock;
use crate::store::StateTables;

/// A ring may come before the commit that it announces.
const LINGER: Duration = Duration::from_secs(2);

/// Only the origin that made it knows what it is.
pub(crate) type SharedByTenants = Arc<dyn Any + Send + Sync>;

pub(crate) struct TenantContext {
    pub(crate) bell: Arc<Bell>,
    pub(crate) shared: SharedByTenants,
}

/// The route that holds the lease for a tenant.
pub(crate) struct Parent {
    pub(crate) tables: StateTables,
    pub(crate) key: String,
    pub(crate) schema: String,
}

pub(crate) struct Bell {
    wake: Arc<Notify>,
    is_dozing: watch::Sender<bool>,
    last_work: Mutex<Option<Instant>>,
    /// Why its table can't be looked at while it dozes.
    pub(crate) trouble: Mutex<Option<Error>>,
    /// Whether parked or deferred events keep it awake.
    pub(crate) has_stored_events: Mutex<bool>,
}

impl Bell {
    /// `wake` has the tenant's source look for events.
    pub(crate) fn new(wake: Arc<Notify>) -> Self {
        let (is_dozing, last_work, trouble, has_stored_events) = Default::default();
        Self { wake, is_dozing, last_work, trouble, has_stored_events }
    }

    pub(crate) fn ring(&self) {
        self.stay_awake();
        self.wake.notify_one();
    }

    pub(crate) fn stay_awake(&self) {
        *lock(&self.last_work) = Some(Instant::now());
    }

    pub(crate) fn is_quiet(&self) -> bool {
        lock(&self.last_work).is_none_or(|at| at.elapsed() >= LINGER)
    }

    pub(crate) fn is_dozing(&self) -> bool {
        *self.is_dozing.borrow()
    }

    pub(crate) async fn until_awake(&self) {
        _ = self.is_dozing.subscribe().wait_for(|is_dozing| !is_dozing).await;
    }

    /// Returns once the bell has rung.
    pub(crate) async fn doze(&self) {
        struct Dozing<'a>(&'a Bell);
        impl Drop for Dozing<'_> {
            fn drop(&mut self) {
                self.0.is_dozing.send_replace(false);
                *lock(&self.0.trouble) = None;
            }
        }
        self.is_dozing.send_replace(true);
        let _dozing = Dozing(self);
        if self.is_quiet() {
            self.wake.notified().await;
        }
        self.ring();
    }
}
