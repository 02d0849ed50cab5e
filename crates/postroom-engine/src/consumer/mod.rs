//! A broker as a source. Its route keeps its state beside its inbox.

#[cfg(feature = "kafka")]
mod kafka;

use crate::contract::OriginKind;
use crate::spec::{Scope, keys};

pub(crate) const KAFKA: OriginKind = OriginKind {
    is_described: |settings| settings.source_scheme() == Some("kafka"),
    default_name: |settings| {
        settings.get(keys::GROUP).map_or(settings.outbox_name(), String::as_str)
    },
    key_prefix: "kafka:",
    qualifier: " from Kafka",
    scopes: &[Scope::Subscription],
    #[cfg(feature = "kafka")]
    new: |settings, route, _| Ok(Box::new(kafka::KafkaOrigin::new(settings, route)?)),
    #[cfg(not(feature = "kafka"))]
    new: |_, _, _| {
        let error = crate::Error::config("this build of postroom can't read from Kafka");
        Err(error.with_fix("build it with the `kafka` feature"))
    },
};
