//! What a route is to be, given its settings and what all routes have recorded. No I/O.

use std::time::Duration;

use crate::outbox::OutboxSpec;
use crate::outbox::spec::polling_cannot_keep;
use crate::spec::{Mode, OnSent, Retention};
use crate::store::{OutboxRecord, RouteRecord};
use crate::{Error, Result};

pub(super) struct Wish<'a> {
    pub(super) name: &'a str,
    pub(super) spec: &'a OutboxSpec,
    pub(super) outbox: &'a str,
    pub(super) has_marker: bool,
    /// Whether it tails if nothing says otherwise, as when it has a slot and has lost its record.
    pub(super) usually_tails: bool,
    pub(super) take_over: bool,
    /// If not, the relay is reconnecting, and its flags must not undo what others have done since.
    pub(super) is_starting: bool,
}

#[derive(Debug)]
pub(super) struct Claim {
    pub(super) mode: Mode,
    pub(super) on_sent: OnSent,
    pub(super) retention: Option<Retention>,
    /// The route's own earlier record, or that of the route whose place it takes.
    pub(super) before: Option<RouteRecord>,
    /// The table's earlier owner, if that was another route.
    pub(super) displaced: Option<RouteRecord>,
    /// Whether another route goes on marking or deleting the rows.
    pub(super) is_beside_owner: bool,
}

impl Claim {
    pub(super) fn is_owner(&self) -> bool {
        self.on_sent != OnSent::Keep
    }

    /// Whether rows that look unsent may have been sent, by another tool or by a route that left
    /// them unmarked.
    pub(super) fn meets_unknown_rows(&self) -> bool {
        let begins_to_settle = |before: &RouteRecord| !before.is_owner() && self.is_owner();
        self.displaced.is_none() && self.before.as_ref().is_none_or(begins_to_settle)
    }

    /// A row that was inserted and deleted in one transaction exists only in the log. So a route
    /// that is leaving tail mode still streams, up to the present.
    pub(super) fn reads_a_slot(&self) -> bool {
        let before = self.before.as_ref().filter(|before| before.slot.is_some());
        self.mode == Mode::Tail
            || before.and_then(|b| b.outbox.as_ref()).is_some_and(|b| b.mode == Mode::Tail)
    }

    /// The route as it is to be. It keeps the slot of `before`, if there was one.
    pub(super) fn record(&self, wish: &Wish<'_>) -> RouteRecord {
        let (mode, on_sent, retention) = (self.mode, self.on_sent, self.retention);
        let outbox =
            OutboxRecord { table: wish.outbox.to_owned(), mode, on_sent, retention, layout: None };
        let base = self.before.clone().unwrap_or_else(|| RouteRecord::new(wish.name));
        RouteRecord { key: wish.name.to_owned(), outbox: Some(outbox), ..base }
    }

    /// The earlier owner, and what is to remain of it. Its slot passes to this route, unless that has
    /// its own. It then goes on as a second reader.
    pub(super) fn succession(&self) -> Option<(RouteRecord, Option<RouteRecord>)> {
        let owner = self.displaced.clone()?;
        let mut reader = owner.clone();
        reader.outbox.iter_mut().for_each(|outbox| outbox.on_sent = OnSent::Keep);
        let remains = owner.slot.is_some() && self.before.as_ref() != Some(&owner);
        Some((owner, remains.then_some(reader)))
    }
}

pub(super) fn decide(wish: &Wish<'_>, recorded: &[RouteRecord]) -> Result<Claim> {
    let (name, spec, take_over) = (wish.name, wish.spec, wish.take_over && wish.is_starting);
    let own = recorded.iter().find(|record| record.key == name);
    let own_outbox = own.and_then(|own| own.outbox.as_ref());
    if let Some(OutboxRecord { table, .. }) = own_outbox.filter(|own| own.table != wish.outbox) {
        return Err(Error::failed(format!("route \"{name}\" already reads table \"{table}\""))
            .with_fix("give this route another --name"));
    }
    let is_rival = |other: &&RouteRecord| other.key != name && other.reads(wish.outbox);
    let owner = recorded.iter().filter(is_rival).find(|other| other.is_owner());
    let heir_of = owner.filter(|_| take_over && spec.on_sent != Some(OnSent::Keep));
    let before = own.or(heir_of);
    let usual = if wish.usually_tails { Mode::Tail } else { Mode::Poll };
    let mode = spec.mode.or(before.and_then(|b| Some(b.outbox.as_ref()?.mode))).unwrap_or(usual);
    let on_sent = choose_on_sent(wish, mode, own_outbox.map(|own| own.on_sent))?;
    let displaced = owner.filter(|_| on_sent != OnSent::Keep);
    if let Some(owner) = displaced.filter(|_| !take_over) {
        return Err(Error::failed(format!(
            "table \"{}\" belongs to route \"{}\", which sends it to {}",
            wish.outbox, owner.key, owner.destination.address
        ))
        .with_fix(
            "pass --take-over to replace that route, or --mode tail --on-sent keep to run beside it",
        ));
    }
    // A new owner takes on the cleanup of rows that any earlier one meant to keep.
    let begins_to_own = on_sent != OnSent::Keep && own.is_none_or(|own| !own.is_owner());
    let longest_retention = (recorded.iter())
        .filter(|record| record.key == name || begins_to_own && is_rival(record))
        .filter_map(|record| record.outbox.as_ref()?.retention)
        .max_by_key(|retention| retention.age().unwrap_or(Duration::MAX));
    Ok(Claim {
        mode,
        on_sent,
        retention: spec.retention.filter(|_| wish.is_starting).or(longest_retention),
        before: before.cloned(),
        displaced: displaced.cloned(),
        is_beside_owner: owner.is_some() && displaced.is_none(),
    })
}

/// A route goes on doing what it did, without being told each time.
fn choose_on_sent(wish: &Wish<'_>, mode: Mode, before: Option<OnSent>) -> Result<OnSent> {
    let before = before.filter(|before| *before != OnSent::Keep || mode == Mode::Tail);
    match (wish.spec.on_sent.or(before), mode, wish.has_marker) {
        (Some(OnSent::Keep), Mode::Poll, _) => Err(polling_cannot_keep()),
        (Some(OnSent::Mark), _, false) | (None, Mode::Poll, false) => Err(Error::failed(format!(
            "table \"{}\" has no column that says whether a row was sent",
            wish.outbox
        ))
        .with_fix(
            "run `postroom init URL`, which adds one online, or pass --on-sent delete to delete \
             sent rows",
        )),
        (Some(on_sent), ..) => Ok(on_sent),
        (None, _, true) => Ok(OnSent::Mark),
        (None, ..) => Ok(OnSent::Keep),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::{Settings, keys};

    fn decided(
        is_starting: bool,
        settings: &str,
        recorded: &[RouteRecord],
    ) -> Result<(Claim, RouteRecord)> {
        let settings = Settings::of(settings);
        let wish = Wish {
            name: settings.get(keys::NAME).map_or("outbox", String::as_str),
            spec: &OutboxSpec::resolve(&settings),
            outbox: "outbox",
            has_marker: true,
            usually_tails: false,
            take_over: settings.is_on(keys::TAKE_OVER),
            is_starting,
        };
        let claim = decide(&wish, recorded)?;
        let record = claim.record(&wish);
        Ok((claim, record))
    }

    fn claim(settings: &str, recorded: &[RouteRecord]) -> Result<Claim> {
        Ok(decided(true, settings, recorded)?.0)
    }

    /// Routes that have each run alone.
    fn running(routes: &[&str]) -> Vec<RouteRecord> {
        routes.iter().map(|settings| decided(true, settings, &[]).unwrap().1).collect()
    }

    const SECOND: &str = "name=second mode=tail on_sent=keep";

    #[test]
    fn what_a_route_did_is_remembered() {
        assert_eq!(claim("", &running(&["on_sent=delete"])).unwrap().on_sent, OnSent::Delete);
        assert_eq!(claim("", &[]).unwrap().mode, Mode::Poll);
        assert_eq!(claim("", &running(&["mode=tail"])).unwrap().mode, Mode::Tail);
    }

    #[test]
    fn another_owner_needs_a_take_over() {
        assert!(
            claim("name=other", &running(&[""])).unwrap_err().to_string().contains("--take-over")
        );
        assert!(!claim("name=other take_over=true", &running(&[""])).unwrap().meets_unknown_rows());
    }

    #[test]
    fn a_route_that_takes_over_keeps_rows_as_long_as_either_did() {
        for recorded in [
            running(&["retention=off"]),
            running(&["retention=off", &format!("{SECOND} retention=30d")]),
            running(&["", &format!("{SECOND} retention=off")]),
        ] {
            let taken = claim("name=second on_sent=mark take_over=true", &recorded).unwrap();
            assert_eq!(taken.retention, Some(Retention::Off));
        }
    }

    #[test]
    fn a_new_owner_keeps_rows_as_long_as_one_that_stepped_down_did() {
        let former = running(&["mode=tail on_sent=keep retention=off"]);
        assert_eq!(claim("name=next", &former).unwrap().retention, Some(Retention::Off));
        assert_eq!(claim("name=next retention=1d", &former).unwrap().retention, "1d".parse().ok());
    }

    #[test]
    fn a_relay_that_reconnects_undoes_nothing_that_another_has_done() {
        let (again, _) = decided(false, "retention=1s", &running(&["retention=off"])).unwrap();
        assert_eq!(again.retention, Some(Retention::Off));
        assert!(decided(false, "take_over=true", &running(&["name=other"])).is_err());
    }

    #[test]
    fn a_second_route_may_tail_beside_the_owner_and_stays_that_way() {
        assert!(claim(SECOND, &running(&[""])).unwrap().displaced.is_none());
        let again = claim("name=second take_over=true", &running(&["", SECOND])).unwrap();
        assert_eq!(again.on_sent, OnSent::Keep);
    }
}
