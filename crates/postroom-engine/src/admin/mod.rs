//! What an operator does to a route from outside, whether or not a relay is running it.

mod filter;
mod parked;
mod replay;
mod teardown;

use postroom::TableName;

pub use self::filter::ReplayFilter;
pub use self::parked::{ParkedEvent, ParkedList, ParkedRecord, Selection};
pub use self::replay::Replayed;
pub use self::teardown::Teardown;
use crate::db::{Address, Database};
use crate::outbox::Outbox;
use crate::outbox::catalog::{self, Table};
use crate::state::{self, Formats, RouteState, Routes};
use crate::{Error, Result, Route};

/// A route's database: its outbox's or, for a route with no outbox, its inbox's.
pub struct Admin {
    route: Route,
    db: Database,
    /// The outbox or the inbox, beside which the state tables are.
    home: TableName,
    /// `None` if it has been dropped, which leaves the route's state to be looked after.
    table: Option<Table>,
    /// False for a capture that delivers to no database. `db` is then the one that it reads.
    keeps_state: bool,
}

impl Admin {
    /// Writes nothing. The handle may be kept: each call reads the route's state anew.
    pub async fn open(route: &Route) -> Result<Self> {
        let (address, name) = match Address::of_lot(route)? {
            Some(inbox) => (inbox, route.inbox_table()),
            None if route.reads_kafka() => return Err(no_inbox()),
            None => (Address::of_source(route)?, route.table.clone()),
        };
        let db = Database::connect(&address).await?;
        if route.is_capture() && Address::of_lot(route)?.is_none() {
            let route = route.clone();
            return Ok(Self { route, db, home: name, table: None, keeps_state: false });
        }
        let table = catalog::describe(&db, &name).await?;
        let home = match &table {
            Some(table) => table.name.clone(),
            None => match catalog::describe(&db, &name.sibling(state::ROUTES)).await? {
                Some(routes) => routes.name.sibling(name.name()),
                None => name,
            },
        };
        Formats::read(&db, &home).await?;
        Ok(Self { route: route.clone(), db, home, table, keeps_state: true })
    }

    pub fn route_name(&self) -> &str {
        self.route.name()
    }

    pub async fn close(self) {
        self.db.close().await;
    }

    async fn has_state_tables(&self) -> Result<bool> {
        Ok(self.keeps_state && state::tables_exist(&self.db, &self.home).await?)
    }

    /// Every route that has run in this schema.
    async fn all_routes(&self) -> Result<Vec<RouteState>> {
        match self.has_state_tables().await? {
            true => Routes::new(&self.db, &self.home).all().await,
            false => Ok(Vec::new()),
        }
    }

    /// `None` if the route has never run, or has no outbox.
    async fn recorded(&self) -> Result<Option<RouteState>> {
        let own =
            self.all_routes().await?.into_iter().find(|state| state.name == self.route_name());
        match own.filter(|_| self.route.reads_outbox()) {
            Some(own) if own.outbox != self.home.name() => Err(Error::failed(format!(
                "route \"{}\" reads table \"{}\", not \"{}\"",
                own.name, own.outbox, self.home
            ))
            .with_help("name its table with --table")),
            own => Ok(own),
        }
    }

    /// The error for a route of which there is no record. Its name may be wrong.
    async fn never_ran(&self, consequence: &str) -> Result<Error> {
        let names: Vec<_> = self.all_routes().await?.into_iter().map(|state| state.name).collect();
        let help = match names.is_empty() {
            true => "check the database and --table".to_owned(),
            false => format!("name one that has with --name: {}", names.join(", ")),
        };
        let route = self.route_name();
        Ok(Error::failed(format!("route \"{route}\" has never run here, {consequence}"))
            .with_help(help))
    }

    async fn outbox(&self) -> Result<Outbox> {
        Outbox::find(&self.db, &self.route).await
    }

    fn state_table(&self, name: &str) -> String {
        self.home.sibling(name).quoted(self.db.dialect())
    }

    /// The condition for a row of a state table being this route's.
    fn is_own_sql(&self) -> String {
        format!("route = {}", self.db.literal(&self.route.state_key()))
    }
}

fn no_inbox() -> Error {
    Error::config("a route that reads from Kafka keeps its state in its inbox's database")
        .with_help("pass that database's URL as --to")
}
