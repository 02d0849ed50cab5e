//! Finding an event in a route: before its sink, and in its inbox if it has one.

use super::Inspector;
use crate::Result;
use crate::spec::Scope;
use crate::sql::search::Found;

impl Inspector {
    /// The newest events with `text` as their id or key that are in the outbox, parked or dropped.
    pub async fn search_source(&self, text: &str) -> Result<Found> {
        let route = &self.route;
        let search = async {
            let state = route.find_state().await?;
            route.require_own_record(&state).await?;
            let mut found = match route.origin.rows() {
                Some(rows) => rows.search(state.outlook(), text).await?,
                // A pattern's events are its tenants'.
                None if self.has_inbox() || route.settings.pattern().is_some() => Found::default(),
                None => {
                    let spot = "the route keeps no record of the events that it has sent, or has yet to read";
                    Found { blind_spots: vec![spot.to_owned()], ..Found::default() }
                }
            };
            if let Some(tables) = state.tables() {
                tables.parked(&route.spec.key).complete_search(text, &mut found).await?;
            }
            Ok(found)
        };
        route.ask(search).await
    }

    /// The same in the route's inbox, with the events that have one of these `claims`.
    pub async fn search_inbox(&self, text: &str, claims: &[String]) -> Result<Found> {
        let route = &self.route;
        let Some(destination) = route.destination.as_ref().filter(|_| self.has_inbox()) else {
            return Ok(Found::default());
        };
        let search = async {
            let record = route.find_state().await?.record;
            let layout = record.and_then(|record| record.destination.layout);
            destination.search(layout.as_deref(), text, claims).await
        };
        route.ask(search).await
    }

    pub fn has_inbox(&self) -> bool {
        self.route.destination.as_ref().is_some_and(|to| to.traits().scopes.contains(&Scope::Inbox))
    }
}
