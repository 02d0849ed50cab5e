//! Checking a config whose placeholders stand for what exists only where it will run.

use std::cell::Cell;

use super::placeholders::{LookUp, resolve};
use super::{Connector, Lookup, Properties, leftovers, printable};
use crate::error::Result;

/// For an option that must have a value. It passes as a name of any kind.
const STAND_IN: &str = "unresolved";

impl Connector {
    /// Fails if the config would be refused whatever its unresolved placeholders stand for. Returns
    /// its warnings.
    ///
    /// Such an option is first left out, and then given a stand-in if it is missed. If that is
    /// refused too, nothing more can be told.
    pub fn check(properties: &Properties, look_up: LookUp<'_>) -> Result<Vec<String>> {
        let is_group =
            |name: &str| properties.values().any(|value| value.contains(&format!("(?<{name}>")));
        let is_unresolved = |value: &str| {
            let was_missed = Cell::new(false);
            let noting = |lookup: Lookup<'_>| look_up(lookup).inspect_err(|_| was_missed.set(true));
            resolve(value, is_group, &noting).is_err() && was_missed.get()
        };
        let (unresolved, mut known): (Properties, Properties) =
            properties.clone().into_iter().partition(|(_, value)| is_unresolved(value));
        if let Some(name) = unresolved.keys().find(|name| leftovers::is_never_supported(name)) {
            known.insert(name.clone(), STAND_IN.to_owned());
            Self::new(&known, look_up)?;
        }
        let names = Vec::from_iter(unresolved.keys().map(|name| printable(name))).join(", ");
        let unchecked = (!unresolved.is_empty()).then(|| {
            format!(
                "these can't be resolved here, and are checked only where the route runs: {names}"
            )
        });
        loop {
            let error = match Self::new(&known, look_up) {
                Ok(connector) => {
                    return Ok(connector.warnings.into_iter().chain(unchecked).collect());
                }
                Err(error) => error,
            };
            let is_blamed = |name: &&String| {
                let (mut words, name) = (error.message.split([' ', ',', ':']), printable(name));
                let renamed = super::RENAMED.iter().find(|(old, _)| *old == name);
                words.any(|word| word == name || renamed.is_some_and(|(_, new)| word == *new))
            };
            let Some(name) = unresolved.keys().find(is_blamed) else { return Err(error) };
            if known.insert(name.clone(), STAND_IN.to_owned()).is_some() {
                let rest = format!(
                    "without the value of {}, the other options can't be checked",
                    printable(name)
                );
                return Ok(unchecked.into_iter().chain([rest]).collect());
            }
        }
    }
}
