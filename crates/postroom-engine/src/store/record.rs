//! What a route relies on, as it was when the route last ran.

use std::collections::BTreeMap;
use std::str::FromStr;

use postroom_pgwal::Lsn;
use strum::{Display, EnumString};

use crate::spec::{Mode, OnSent, Retention};
use crate::{Error, Finding, Result, Severity};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct RouteRecord {
    pub(crate) key: String,
    /// Random, since routes of different databases may share both a name and a broker.
    pub(crate) id: String,
    /// The address that it read from.
    pub(crate) source: Option<String>,
    /// What the server there called itself, if it has such a name.
    pub(crate) server: Option<String>,
    pub(crate) destination: DestinationRecord,
    /// Recorded before the slot is created, and until it is dropped, so none is ever forgotten.
    pub(crate) slot: Option<SlotRecord>,
    pub(crate) outbox: Option<OutboxRecord>,
    /// The error that its last relay ended with. Only a log keeps it here: tables have leases for that.
    pub(crate) ending: Option<Finding>,
    /// The pattern of a route of many tenants, in its own record and in each tenant's.
    pub(crate) pattern: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct DestinationRecord {
    /// As the destination displays.
    pub(crate) address: String,
    /// What the destination calls itself, at whichever address.
    pub(crate) id: Option<String>,
    /// How the destination's table was understood, in the destination's own words.
    pub(crate) layout: Option<String>,
    /// Until something has reached it, a destination may be a typing error, and can be changed.
    pub(crate) delivered: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct SlotRecord {
    pub(crate) name: String,
    pub(crate) phase: Phase,
    /// What the slot has followed without a break, in its origin's own words.
    pub(crate) published: Option<String>,
    /// The slot has never been told of a position after this one.
    pub(crate) position: Option<Lsn>,
}

/// How far a tailing route's first start has got.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Display, EnumString)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Phase {
    /// The rows in the table are still to be sent.
    Drain,
    /// They are to be passed over.
    Skip,
    Stream,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct OutboxRecord {
    /// Without its schema.
    pub(crate) table: String,
    pub(crate) mode: Mode,
    pub(crate) on_sent: OnSent,
    /// The last that was asked for, by this route or by the one whose place it took.
    pub(crate) retention: Option<Retention>,
    /// Which column plays which role, as JSON.
    pub(crate) layout: Option<String>,
}

/// A record by the columns of `postroom_routes`. A log holds the same, as a JSON object.
pub(super) type Columns = BTreeMap<String, Option<String>>;

impl RouteRecord {
    pub(crate) fn new(key: &str) -> Self {
        let id = uuid::Uuid::new_v4().simple().to_string();
        Self { key: key.to_owned(), id, ..Self::default() }
    }

    /// Whether it marks or deletes an outbox's rows, which only one route may.
    pub(crate) fn is_owner(&self) -> bool {
        self.outbox.as_ref().is_some_and(|outbox| outbox.on_sent != OnSent::Keep)
    }

    pub(crate) fn reads(&self, table: &str) -> bool {
        self.outbox.as_ref().is_some_and(|outbox| outbox.table == table)
    }

    pub(super) fn columns(&self) -> Columns {
        let (to, slot, outbox) = (&self.destination, self.slot.as_ref(), self.outbox.as_ref());
        let columns = [
            ("id", Some(self.id.clone())),
            ("source", self.source.clone()),
            ("pattern", self.pattern.clone()),
            ("cluster", self.server.clone()),
            ("destination", Some(to.address.clone())),
            ("destination_id", to.id.clone()),
            ("destination_layout", to.layout.clone()),
            ("delivered", Some(u8::from(to.delivered).to_string())),
            ("slot", slot.map(|slot| slot.name.clone())),
            ("slot_phase", slot.map(|slot| slot.phase.to_string())),
            ("published", slot.and_then(|slot| slot.published.clone())),
            ("slot_position", slot.and_then(|slot| Some(slot.position?.to_string()))),
            // These three can't be NULL. No table has an empty name, so that stands for none.
            ("outbox", Some(outbox.map_or("", |outbox| &outbox.table).to_owned())),
            ("mode", Some(outbox.map_or(Mode::Tail, |outbox| outbox.mode).to_string())),
            ("on_sent", Some(outbox.map_or(OnSent::Keep, |outbox| outbox.on_sent).to_string())),
            ("owns", outbox.filter(|_| self.is_owner()).map(|outbox| outbox.table.clone())),
            ("retention", outbox.and_then(|outbox| Some(outbox.retention?.to_string()))),
            ("layout", outbox.and_then(|outbox| outbox.layout.clone())),
        ];
        columns.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
    }

    pub(super) fn from_columns(key: &str, columns: &Columns) -> Result<Self> {
        let read = Reader { key, columns };
        let slot = read.optional("slot")?.map(|name| {
            Ok::<_, Error>(SlotRecord {
                name,
                phase: read.get("slot_phase")?,
                published: read.optional("published")?,
                position: read.optional("slot_position")?,
            })
        });
        let outbox = Some(read.get::<String>("outbox")?).filter(|table| !table.is_empty());
        let outbox = outbox.map(|table| {
            Ok::<_, Error>(OutboxRecord {
                table,
                mode: read.get("mode")?,
                on_sent: read.get("on_sent")?,
                retention: read.optional("retention")?,
                layout: read.optional("layout")?,
            })
        });
        Ok(Self {
            key: key.to_owned(),
            id: read.get("id")?,
            source: read.optional("source")?,
            server: read.optional("cluster")?,
            destination: DestinationRecord {
                address: read.get("destination")?,
                id: read.optional("destination_id")?,
                layout: read.optional("destination_layout")?,
                delivered: ["t", "true", "1"].contains(&&*read.get::<String>("delivered")?),
            },
            slot: slot.transpose()?,
            outbox: outbox.transpose()?,
            ending: read.optional("problem")?.map(|message| Finding {
                severity: Severity::Failure,
                message,
                fix: columns.get("fix").cloned().flatten(),
            }),
            pattern: read.optional("pattern")?,
        })
    }

    pub(super) fn to_json(&self) -> Vec<u8> {
        let mut columns = self.columns();
        if let Some(Finding { message, fix, .. }) = self.ending.clone() {
            columns.extend([("problem".to_owned(), Some(message)), ("fix".to_owned(), fix)]);
        }
        columns.retain(|_, value| value.is_some());
        columns.insert("format".to_owned(), Some(super::schema::FORMAT.to_string()));
        serde_json::json!(columns).to_string().into_bytes()
    }

    pub(super) fn from_json(key: &str, json: &[u8]) -> Result<Self> {
        let columns = serde_json::from_slice(json).map_err(|_| malformed(key, "JSON"))?;
        let format = Reader { key, columns: &columns }.get("format")?;
        super::schema::require_known("the route's record", format, super::schema::FORMAT)?;
        Self::from_columns(key, &columns)
    }
}

struct Reader<'a> {
    key: &'a str,
    columns: &'a Columns,
}

impl Reader<'_> {
    fn optional<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let text = self.columns.get(name).and_then(Option::as_deref);
        text.map(|text| text.parse().map_err(|_| malformed(self.key, name))).transpose()
    }

    fn get<T: FromStr>(&self, name: &str) -> Result<T> {
        self.optional(name)?.ok_or_else(|| malformed(self.key, name))
    }
}

fn malformed(key: &str, part: &str) -> Error {
    Error::failed(format!("the record of route \"{key}\" has a malformed {part}"))
        .with_fix("restore it from a backup, and let nothing but postroom write there")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// It must open in every later release.
    const STORED: &str = r#"{"cluster":"7/1","delivered":"1","destination":"kafka://a:1","format":"2","id":"9f","mode":"tail","on_sent":"keep","outbox":"","slot":"s","slot_phase":"stream","slot_position":"0/1A"}"#;

    #[test]
    fn the_form_in_a_log_is_fixed() {
        let record = RouteRecord::from_json("capture:a", STORED.as_bytes()).unwrap();
        assert_eq!(record.slot.as_ref().unwrap().position, Some(Lsn(0x1A)));
        assert!(record.destination.delivered && record.outbox.is_none());
        assert_eq!(record.to_json(), STORED.as_bytes());
        let newer = RouteRecord::from_json("a", STORED.replace(r#""2""#, r#""3""#).as_bytes());
        assert_eq!(newer.unwrap_err().fix(), Some("upgrade postroom"));
    }
}
