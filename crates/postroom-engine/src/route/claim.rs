//! What a route is to be, given its settings and what all routes have recorded. No I/O.

use std::time::Duration;

use crate::config::{Mode, OnSent, refuse};
use crate::state::RouteState;
use crate::{Error, Result, Route};

pub(super) struct Wish<'a> {
    pub(super) route: &'a Route,
    pub(super) outbox: &'a str,
    pub(super) destination: String,
    pub(super) has_marker: bool,
    /// If not, the relay is reconnecting, and its flags must not undo what others have done since.
    pub(super) is_starting: bool,
}

#[derive(Debug)]
pub(super) struct Claim {
    /// The route as it is to be. It keeps the slot of `before`, if there was one.
    pub(super) state: RouteState,
    /// The route's own earlier state, or that of the route whose place it takes.
    pub(super) before: Option<RouteState>,
    /// The table's earlier owner, if that was another route.
    pub(super) displaced: Option<RouteState>,
    /// Whether another route goes on marking or deleting the rows.
    pub(super) is_beside_owner: bool,
}

impl Claim {
    /// Whether rows that look unsent may have been sent, by another tool or by a route that left
    /// them unmarked.
    pub(super) fn meets_unknown_rows(&self) -> bool {
        let begins_to_settle = |before: &RouteState| !before.is_owner() && self.state.is_owner();
        self.displaced.is_none() && self.before.as_ref().is_none_or(begins_to_settle)
    }
}

pub(super) fn decide(wish: &Wish<'_>, recorded: &[RouteState]) -> Result<Claim> {
    let name = wish.route.name();
    let take_over = wish.route.take_over && wish.is_starting;
    let own = recorded.iter().find(|state| state.name == name);
    if let Some(own) = own.filter(|own| own.outbox != wish.outbox) {
        return Err(Error::failed(format!(
            "route \"{name}\" already reads table \"{}\"",
            own.outbox
        ))
        .with_help("give this route another --name"));
    }
    let is_rival = |other: &&RouteState| other.name != name && other.outbox == wish.outbox;
    let owner = recorded.iter().filter(is_rival).find(|other| other.is_owner());
    let heir_of = owner.filter(|_| take_over && wish.route.on_sent != Some(OnSent::Keep));
    let before = own.or(heir_of);

    let mode = wish.route.mode.or(before.map(|state| state.mode)).unwrap_or(Mode::Poll);
    let on_sent = choose_on_sent(wish, mode, own.map(|own| own.on_sent))?;
    let displaced = owner.filter(|_| on_sent != OnSent::Keep);
    if let Some(owner) = displaced.filter(|_| !take_over) {
        return Err(Error::failed(format!(
            "table \"{}\" belongs to route \"{}\", which sends it to {}",
            wish.outbox, owner.name, owner.destination
        ))
        .with_help(
            "pass --take-over to replace that route, or --mode tail --on-sent keep to run beside it",
        ));
    }
    let is_redirected = |own: &&RouteState| own.delivered && own.destination != wish.destination;
    if let Some(own) = own.filter(is_redirected).filter(|_| !take_over) {
        return Err(Error::failed(format!(
            "route \"{name}\" sends to {}, so events sent to {} would never get there",
            own.destination, wish.destination
        ))
        .with_help("pass --take-over to change its destination; `postroom peek` only looks"));
    }
    // A new owner takes on the cleanup of rows that any earlier one meant to keep.
    let begins_to_own = on_sent != OnSent::Keep && own.is_none_or(|own| !own.is_owner());
    let longest_retention = (recorded.iter())
        .filter(|state| state.name == name || begins_to_own && is_rival(state))
        .filter_map(|state| state.retention)
        .max_by_key(|retention| retention.age().unwrap_or(Duration::MAX));
    let state = RouteState {
        name: name.to_owned(),
        id: before.map_or_else(|| uuid::Uuid::new_v4().simple().to_string(), |b| b.id.clone()),
        cluster: before.and_then(|state| state.cluster.clone()),
        outbox: wish.outbox.to_owned(),
        mode,
        on_sent,
        destination: wish.destination.clone(),
        delivered: before.is_some_and(|state| state.delivered),
        slot: before.and_then(|state| state.slot.clone()),
        retention: wish.route.retention.filter(|_| wish.is_starting).or(longest_retention),
    };
    Ok(Claim {
        state,
        before: before.cloned(),
        displaced: displaced.cloned(),
        is_beside_owner: owner.is_some() && displaced.is_none(),
    })
}

/// A route goes on doing what it did, without being told each time.
fn choose_on_sent(wish: &Wish<'_>, mode: Mode, before: Option<OnSent>) -> Result<OnSent> {
    let before = before.filter(|before| *before != OnSent::Keep || mode == Mode::Tail);
    match (wish.route.on_sent.or(before), mode, wish.has_marker) {
        (Some(OnSent::Keep), Mode::Poll, _) => Err(polling_cannot_keep()),
        (Some(OnSent::Mark), _, false) | (None, Mode::Poll, false) => Err(Error::failed(format!(
            "table \"{}\" has no column that says whether a row was sent",
            wish.outbox
        ))
        .with_help(
            "run `postroom init URL`, which adds one online, or pass --on-sent delete to delete \
             sent rows",
        )),
        (Some(on_sent), ..) => Ok(on_sent),
        (None, _, true) => Ok(OnSent::Mark),
        (None, ..) => Ok(OnSent::Keep),
    }
}

pub(super) fn require_mode_fits(route: &Route, mode: Option<Mode>) -> Result<()> {
    if mode == Some(Mode::Tail) {
        let of_polling =
            [("--poll-interval", route.poll_interval.is_some()), ("--notify", route.notify)];
        refuse(&of_polling, "a route that polls")?;
    }
    if route.lanes.is_none_or(|lanes| lanes == 1) {
        return Ok(());
    }
    if route.exactly_once {
        return Err(Error::config("--exactly-once has one relay publish at a time")
            .with_help("leave out --lanes; further relays stand by"));
    }
    if mode == Some(Mode::Tail) {
        return Err(Error::config("the WAL is one stream, so only polling has lanes")
            .with_help("pass --mode poll, or leave out --lanes"));
    }
    Ok(())
}

pub(super) fn polling_cannot_keep() -> Error {
    Error::config("polling with --on-sent keep would send the same rows for ever")
        .with_help("use --on-sent mark or delete, or --mode tail on PostgreSQL")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claim(settings: &str, recorded: &[RouteState]) -> Result<Claim> {
        claim_when(true, settings, recorded)
    }

    fn claim_when(is_starting: bool, settings: &str, recorded: &[RouteState]) -> Result<Claim> {
        let mut route = Route::default();
        for (key, value) in settings.split(' ').filter_map(|pair| pair.split_once('=')) {
            route.set(key, value).unwrap();
        }
        let destination = route.to.as_ref().map_or("stdout", |to| to.exposed()).to_owned();
        let wish =
            Wish { route: &route, outbox: "outbox", destination, has_marker: true, is_starting };
        decide(&wish, recorded)
    }

    fn running(settings: &str) -> [RouteState; 1] {
        [RouteState { delivered: true, ..claim(settings, &[]).unwrap().state }]
    }

    #[test]
    fn what_a_route_did_is_remembered() {
        assert_eq!(claim("", &running("on_sent=delete")).unwrap().state.on_sent, OnSent::Delete);
        assert_eq!(claim("", &[]).unwrap().state.mode, Mode::Poll);
        assert_eq!(claim("", &running("mode=tail")).unwrap().state.mode, Mode::Tail);
    }

    #[test]
    fn another_owner_or_destination_needs_a_take_over() {
        for settings in ["name=other", "to=elsewhere"] {
            assert!(claim(settings, &running("")).unwrap_err().to_string().contains("--take-over"));
            let taken = claim(&format!("{settings} take_over=true"), &running("")).unwrap();
            assert!(!taken.meets_unknown_rows());
        }
    }

    #[test]
    fn a_route_that_takes_over_keeps_rows_as_long_as_either_did() {
        let with = |retention: &str, state: &RouteState| RouteState {
            retention: retention.parse().ok(),
            ..state.clone()
        };
        let [owner] = running("");
        let [second] = running("name=second mode=tail on_sent=keep");
        for recorded in [
            vec![with("off", &owner)],
            vec![with("off", &owner), with("30d", &second)],
            vec![owner.clone(), with("off", &second)],
        ] {
            let taken = claim("name=second on_sent=mark take_over=true", &recorded).unwrap();
            assert_eq!(taken.state.retention, "off".parse().ok());
        }
    }

    #[test]
    fn a_new_owner_keeps_rows_as_long_as_one_that_stepped_down_did() {
        let former = running("mode=tail on_sent=keep retention=off");
        assert_eq!(claim("name=next", &former).unwrap().state.retention, "off".parse().ok());
        let told = claim("name=next retention=1d", &former).unwrap();
        assert_eq!(told.state.retention, "1d".parse().ok());
    }

    #[test]
    fn a_relay_that_reconnects_undoes_nothing_that_another_has_done() {
        let again = claim_when(false, "retention=1s", &running("retention=off")).unwrap();
        assert_eq!(again.state.retention, "off".parse().ok());
        assert!(claim_when(false, "take_over=true", &running("name=other")).is_err());
    }

    #[test]
    fn a_destination_that_nothing_reached_can_be_corrected() {
        let mistyped = claim("to=mistyped", &[]).unwrap().state;
        assert_eq!(claim("to=right", &[mistyped]).unwrap().state.destination, "right");
    }

    #[test]
    fn a_second_route_may_tail_beside_the_owner_and_stays_that_way() {
        let [owner] = running("");
        let second =
            claim("name=second mode=tail on_sent=keep", std::slice::from_ref(&owner)).unwrap();
        assert!(second.displaced.is_none());
        assert_eq!(
            claim("name=second take_over=true", &[owner, second.state]).unwrap().state.on_sent,
            OnSent::Keep
        );
    }
}
