//! The `transforms` of a config, with their `predicates`.

mod expand;
mod fields;
mod headers;
mod outbox;
mod routers;
mod unwrap;

use crate::Error;
use crate::config::Scope;
use crate::connect::Draft;
use crate::error::Result;
use crate::java::Pattern;
use fields::FieldTransform;
use headers::InsertHeader;
use outbox::EventRouter;
use routers::{LogicalTableRouter, RegexRouter};
use unwrap::Unwrap;

const STOCK_PACKAGE: &str = "org.apache.kafka.connect.transforms.";

pub(crate) enum Outcome {
    Keep,
    Drop,
    /// The config asks that the route stop here. A mere error only rejects its record.
    Stop(Error),
}

#[derive(Clone)]
pub(crate) struct Chain(Vec<Step>);

#[derive(Clone)]
struct Step {
    alias: String,
    /// And the answer for which the transform applies.
    predicate: Option<(Predicate, bool)>,
    transform: Transform,
}

#[derive(Clone)]
enum Transform {
    Outbox(Box<EventRouter>),
    Unwrap(Box<Unwrap>),
    Regex(Box<RegexRouter>),
    LogicalTable(Box<LogicalTableRouter>),
    Fields(FieldTransform),
    InsertHeader(InsertHeader),
    DropHeaders(Vec<String>),
    Filter,
}

#[derive(Clone)]
enum Predicate {
    Topic(Pattern),
    HasHeader(String),
    IsTombstone,
}

impl Chain {
    pub(crate) fn read(options: &Scope<'_>) -> Result<Self> {
        let aliases = options.list("transforms");
        let mut steps: Vec<Step> = Vec::new();
        for alias in &aliases {
            // Connect, too, takes a repeated alias once.
            if steps.iter().all(|step| step.alias != *alias) {
                steps.push(Step::read(options, alias)?);
            }
        }
        for option in options.unread("transforms.") {
            let alias = option.strip_suffix(".type").filter(|alias| !alias.contains('.'));
            if let Some(alias) = alias.filter(|alias| !aliases.contains(alias)) {
                options.under(&format!("transforms.{alias}."));
                options.warn(format!(
                    "transforms.{alias}.* is ignored, as in Kafka Connect, because transforms doesn't list {alias}"
                ));
            }
        }
        Ok(Self(steps))
    }

    /// Whether updates and deletes are dropped before anything else sees them.
    pub(crate) fn needs_only_inserts(&self) -> bool {
        matches!(
            self.0.first(),
            Some(Step { predicate: None, transform: Transform::Outbox(router), .. }) if !router.stops_on_update
        )
    }

    pub(crate) fn apply(&mut self, draft: &mut Draft) -> Result<Outcome> {
        for step in &mut self.0 {
            match step.apply(draft)? {
                Outcome::Keep => {}
                other => return Ok(other),
            }
        }
        Ok(Outcome::Keep)
    }

    /// Runs a made-up record through a copy of the chain, as far as its values make no difference.
    /// Says whether it came out at the end.
    pub(crate) fn try_out(&self, sample: &mut Draft) -> Result<bool> {
        let mut topic_is_made_up = false;
        for mut step in self.0.iter().cloned() {
            if topic_is_made_up && matches!(step.predicate, Some((Predicate::Topic(_), _))) {
                return Ok(false);
            }
            topic_is_made_up |= step.applies_to(sample)?
                && match &mut step.transform {
                    Transform::Outbox(router) => {
                        router.has_tombstones = false;
                        true
                    }
                    Transform::Unwrap(unwrap) => unwrap.route_by.is_some(),
                    _ => false,
                };
            if !matches!(step.apply(sample)?, Outcome::Keep) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Step {
    fn read(all: &Scope<'_>, alias: &str) -> Result<Self> {
        let options = all.scope(&format!("transforms.{alias}"));
        let predicate = match options.get("predicate") {
            Some(name) if !all.list("predicates").contains(&name) => {
                return Err(options.invalid("predicate", "the option predicates doesn't list it"));
            }
            Some(name) => {
                let predicate = Predicate::read(&all.scope(&format!("predicates.{name}")))?;
                Some((predicate, !options.flag("negate", false)?))
            }
            None => None,
        };
        Ok(Self { alias: alias.to_owned(), predicate, transform: Transform::read(&options)? })
    }

    fn applies_to(&self, draft: &Draft) -> Result<bool> {
        let Some((predicate, wanted)) = &self.predicate else { return Ok(true) };
        let holds = predicate.holds(draft);
        Ok(holds.map_err(|error| error.within(format!("transform {}", self.alias)))? == *wanted)
    }

    fn apply(&mut self, draft: &mut Draft) -> Result<Outcome> {
        if !self.applies_to(draft)? {
            return Ok(Outcome::Keep);
        }
        let outcome = self.transform.apply(draft);
        outcome.map_err(|error| error.within(format!("transform {}", self.alias)))
    }
}

impl Transform {
    fn read(options: &Scope<'_>) -> Result<Self> {
        let class = options.required("type")?;
        Ok(match class.strip_prefix(STOCK_PACKAGE).unwrap_or(class) {
            "io.debezium.transforms.outbox.EventRouter" => {
                Self::Outbox(EventRouter::read(options)?.into())
            }
            "io.debezium.transforms.ExtractNewRecordState" => {
                Self::Unwrap(Unwrap::read(options)?.into())
            }
            "io.debezium.transforms.UnwrapFromEnvelope" if options.is_legacy() => {
                Self::Unwrap(Unwrap::read(options)?.into())
            }
            "io.debezium.transforms.ByLogicalTableRouter" => {
                Self::LogicalTable(LogicalTableRouter::read(options)?.into())
            }
            "RegexRouter" => Self::Regex(RegexRouter::read(options)?.into()),
            "InsertHeader" => Self::InsertHeader(InsertHeader::read(options)?),
            "DropHeaders" => {
                options.required("headers")?;
                Self::DropHeaders(options.strings("headers"))
            }
            "Filter" => Self::Filter,
            other => Self::Fields(FieldTransform::read(options, other)?.ok_or_else(|| {
                options.invalid("type", "postroom has no such transform").with_help(
                    "it has EventRouter, ExtractNewRecordState, ByLogicalTableRouter, RegexRouter, \
                     ExtractField, HoistField, InsertField, ReplaceField, SetSchemaMetadata, \
                     ValueToKey, InsertHeader, DropHeaders and Filter",
                )
            })?),
        })
    }

    fn apply(&mut self, draft: &mut Draft) -> Result<Outcome> {
        match self {
            Self::Outbox(router) => return router.apply(draft),
            Self::Unwrap(unwrap) => return unwrap.apply(draft),
            Self::Filter => return Ok(Outcome::Drop),
            Self::Regex(router) => router.apply(draft)?,
            Self::LogicalTable(router) => router.apply(draft)?,
            Self::Fields(transform) => transform.apply(draft)?,
            Self::InsertHeader(insert) => insert.apply(draft),
            Self::DropHeaders(names) => {
                draft.headers.retain(|(header, _)| !names.iter().any(|name| name == header))
            }
        }
        Ok(Outcome::Keep)
    }
}

impl Predicate {
    fn read(options: &Scope<'_>) -> Result<Self> {
        let class = options.required("type")?;
        let short =
            class.strip_prefix(STOCK_PACKAGE).and_then(|class| class.strip_prefix("predicates."));
        Ok(match short.unwrap_or(class) {
            "TopicNameMatches" => {
                let pattern = Pattern::new(options.required("pattern")?);
                Self::Topic(pattern.map_err(|why| options.invalid("pattern", why))?)
            }
            "HasHeaderKey" => Self::HasHeader(options.required("name")?.to_owned()),
            "RecordIsTombstone" => Self::IsTombstone,
            _ => {
                return Err(options
                    .invalid("type", "postroom has no such predicate")
                    .with_help("it has TopicNameMatches, HasHeaderKey and RecordIsTombstone"));
            }
        })
    }

    fn holds(&self, draft: &Draft) -> Result<bool> {
        Ok(match self {
            Self::Topic(pattern) => pattern.matches(&draft.topic)?,
            Self::HasHeader(name) => draft.headers.iter().any(|(header, _)| header == name),
            Self::IsTombstone => draft.value.datum.is_null(),
        })
    }
}
