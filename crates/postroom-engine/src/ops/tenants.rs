//! A pattern's tenants, each as a route that the other commands can work on.

use super::Admin;
use crate::Result;
use crate::contract::Teardown;
use crate::route::{FoundState, ResolvedRoute, Route};
use crate::spec::{Start, Tenancy, keys};

fn route_of(parent: &ResolvedRoute, state: &FoundState, tenancy: Tenancy) -> Route {
    let given = parent.settings.get(keys::START).copied();
    let start = Start::for_tenant(given, state.record.is_none());
    Route { settings: parent.settings.for_tenant(tenancy, start), handler: None }
}

impl Route {
    /// Whether its table is a pattern.
    #[doc(hidden)]
    pub fn has_tenants(&self) -> bool {
        self.settings.pattern().is_some()
    }

    /// The schema of a route that [`Admin::tenants`] gave.
    #[doc(hidden)]
    pub fn tenant(&self) -> Option<&str> {
        self.settings.tenancy.as_ref().map(|tenancy| tenancy.schema.as_str())
    }
}

impl Admin {
    /// In the order of their schemas. A route whose table is no pattern has none.
    pub async fn tenants(&self) -> Result<Vec<Route>> {
        self.list_tenants(false).await
    }

    /// Those that their relay last said were in trouble or behind, or had parked or stuck events.
    pub async fn tenants_in_trouble(&self) -> Result<Vec<Route>> {
        self.list_tenants(true).await
    }

    async fn list_tenants(&self, only_in_trouble: bool) -> Result<Vec<Route>> {
        let route = &self.route;
        let list = async {
            let state = route.find_state().await?;
            let notices = match state.tables().filter(|_| only_in_trouble) {
                Some(tables) => Some(tables.notices(&route.spec.key).await?),
                None => None,
            };
            if notices.as_ref().is_some_and(Vec::is_empty) {
                return Ok(Vec::new());
            }
            let mut tenants = route.origin.tenants(state.outlook()).await?;
            if let Some(notices) = notices {
                tenants.retain(|tenancy| notices.iter().any(|it| it.schema == tenancy.schema));
            }
            Ok(tenants.into_iter().map(|tenancy| route_of(route, &state, tenancy)).collect())
        };
        if route.settings.pattern().is_some() { route.ask(list).await } else { Ok(Vec::new()) }
    }

    /// Adds the teardown of each tenant that has a record, even if its schema was dropped.
    pub(super) async fn plan_tenants(&self, state: &FoundState, plan: &mut Teardown) -> Result<()> {
        let route = &self.route;
        let Some((pattern, tables)) = route.settings.pattern().zip(state.tables()) else {
            return Ok(());
        };
        let recorded = tables.recorded_tenants(&route.spec.name).await?;
        let mut schemas = Vec::from_iter(recorded.into_iter().map(|tenant| tenant.schema));
        schemas
            .extend(route.origin.tenants(state.outlook()).await?.into_iter().map(|it| it.schema));
        schemas.sort();
        schemas.dedup();
        for schema in schemas {
            let tenancy =
                Tenancy { schema: schema.clone(), pattern: pattern.clone(), is_tailed: false };
            let tenant = Admin::new(&route_of(route, state, tenancy))?;
            let record = tenant.route.find_state_with(None).await?.record;
            if record.is_some_and(|record| record.pattern.is_some()) {
                plan.include(
                    &format!("tenant \"{schema}\""),
                    Box::pin(tenant.plan_teardown()).await?,
                );
            }
        }
        plan.leftovers.push(format!("the tables '{pattern}' and all their rows"));
        Ok(())
    }
}
