//! For commands that are given a route of many tenants.

use futures_util::{StreamExt, stream};
use postroom_engine::Route;
use postroom_engine::cli::{Admin, Page, Selection};

use crate::failure::Failure;

/// More would only wait for the same connections, and run out of time.
const ASKED_AT_ONCE: usize = 8;
const TENANTS_NAMED: usize = 10;

/// The routes, each followed by its tenants. A route whose tenants can't be listed says why itself.
pub(crate) async fn with_tenants(routes: Vec<Route>) -> Vec<Route> {
    let mut all = Vec::new();
    for route in routes {
        let tenants =
            if route.has_tenants() { of(&route).await.unwrap_or_default() } else { Vec::new() };
        all.extend([route].into_iter().chain(tenants));
    }
    all
}

/// The route's tenants, or the route itself if its table is no pattern.
pub(crate) async fn of(route: &Route) -> Result<Vec<Route>, Failure> {
    if !route.has_tenants() {
        return Ok(vec![route.clone()]);
    }
    let admin = Admin::new(route)?;
    let tenants = admin.tenants().await;
    admin.close().await;
    Ok(tenants?)
}

/// Asks each in turn, a few at a time.
pub(crate) async fn ask_each<'a, T, A>(all: &'a [T], ask: impl AsyncFn(&'a T) -> A) -> Vec<A> {
    stream::iter(all).map(|one| ask(one)).buffered(ASKED_AT_ONCE).collect().await
}

/// The routes whose parked events are meant.
pub(crate) async fn with_parked(
    route: &Route,
    selection: &Selection,
) -> Result<Vec<Admin>, Failure> {
    let first = Page { offset: 0, limit: 1 };
    let has =
        async |admin: &Admin| Ok(!admin.list_parked(selection, first).await?.events.is_empty());
    pick(route, has, matches!(selection, Selection::All)).await
}

/// The route that has yet to deliver this event.
pub(crate) async fn with_undelivered(route: &Route, id: &str) -> Result<Vec<Admin>, Failure> {
    pick(route, async |admin| admin.has_undelivered(id).await, false).await
}

/// The route itself, or the tenants that have some events. Two tenants may have the same id or key,
/// so it must be exactly one unless `takes_all`.
async fn pick(
    route: &Route,
    has: impl AsyncFn(&Admin) -> postroom_engine::Result<bool>,
    takes_all: bool,
) -> Result<Vec<Admin>, Failure> {
    let routes = of(route).await?;
    let admins = routes.iter().map(Admin::new).collect::<Result<Vec<_>, _>>()?;
    if !route.has_tenants() {
        return Ok(admins);
    }
    let answers = ask_each(&admins, has).await;
    let (mut found, mut schemas) = (Vec::new(), Vec::new());
    for ((admin, answer), route) in admins.into_iter().zip(answers).zip(&routes) {
        let unknown = |error| {
            let failure =
                Failure::from(error).within(format_args!("route \"{}\"", admin.route_name()));
            failure.with_fix("fix that, or name another tenant's table with --table SCHEMA.TABLE")
        };
        if answer.map_err(unknown)? {
            found.push(admin);
            schemas.extend(route.tenant());
        }
    }
    match found.len() {
        _ if takes_all => Ok(found),
        1 => Ok(found),
        0 => Err(Failure::failed(
            "no tenant has such an event",
            "`postroom parked list` shows their parked events, and `postroom status` the stuck ones",
        )),
        count => Err(Failure::failed(
            format!(
                "{count} tenants have such events: {}",
                schemas[..count.min(TENANTS_NAMED)].join(", ")
            ),
            "name one tenant's table with --table SCHEMA.TABLE",
        )),
    }
}
