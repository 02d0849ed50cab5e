//! A route's destination as its tenants see it: already checked, and already open.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;

use super::exchange::Outlet;
use crate::Result;
use crate::contract::{Destination, DestinationTraits, Opened};

pub(super) struct SharedDestination {
    pub(super) whole: Arc<dyn Destination>,
    pub(super) outlet: Outlet,
    pub(super) layout: Option<String>,
    pub(super) identity: tokio::sync::OnceCell<String>,
}

impl fmt::Display for SharedDestination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.whole.fmt(f)
    }
}

#[async_trait]
impl Destination for SharedDestination {
    fn traits(&self) -> DestinationTraits {
        self.whole.traits()
    }

    async fn open(&self, _: Option<&str>) -> Result<Opened> {
        Ok(Opened { layout: self.layout.clone(), ..Opened::new(self.outlet.another()) })
    }

    async fn identity(&self) -> Option<String> {
        let ask = || async { self.whole.identity().await.ok_or(()) };
        self.identity.get_or_try_init(ask).await.ok().cloned()
    }

    fn other_recipient(&self, layout: &str) -> Option<String> {
        self.whole.other_recipient(layout)
    }
}
