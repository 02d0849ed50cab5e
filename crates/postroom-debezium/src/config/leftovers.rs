//! What becomes of the options that nothing has read.

use super::options::Options;
use crate::error::Result;

/// Options that postroom doesn't support, with the values under which that makes no difference.
const UNSUPPORTED: &[(&str, &[&str])] = &[
    ("converters", &[]),
    ("database.gssEncMode", &["disable", "allow"]),
    ("database.channelBinding", &["disable", "prefer"]),
    ("database.authenticationPluginClassName", &[]),
    ("database.options", &[]),
    ("database.socketFactory", &[]),
    ("database.ssl", &["false"]),
    ("database.sslfactory", &[]),
    ("database.sslNegotiation", &["postgres"]),
    ("database.sslpasswordcallback", &[]),
    ("database.requireAuth", &[]),
    ("database.service", &[]),
    ("database.sslhostnameverifier", &[]),
    ("database.sslpassword", &[]),
    ("exactly.once.support", &["requested"]),
    ("flush.lsn.source", &["true"]),
    ("include.schema.comments", &["false"]),
    ("lsn.flush.mode", &["connector", "connector_and_driver"]),
    ("money.fraction.digits", &["2"]),
    ("notification.enabled.channels", &["log"]),
    ("openlineage.integration.enabled", &["false"]),
    ("slot.stream.params", &[]),
    ("snapshot.query.mode", &["select_all"]),
    ("snapshot.tables.order.by.row.count", &["disabled"]),
    ("source.struct.version", &["v2"]),
    (
        "sourceinfo.struct.maker",
        &["io.debezium.connector.postgresql.PostgresSourceInfoStructMaker"],
    ),
    ("table.ignore.builtin", &["true"]),
    ("topic.naming.strategy", &["io.debezium.schema.SchemaTopicNamingStrategy"]),
    (
        "transaction.metadata.factory",
        &["io.debezium.pipeline.txmetadata.DefaultTransactionMetadataFactory"],
    ),
    ("xmin.fetch.interval.ms", &["0"]),
];

/// How the names begin of options that tune Debezium's or Connect's machinery, and change no record.
const TUNING: &str = "config.action.reload connection.validation. custom.metric.tags \
    custom.retriable.exception custom.sanitize.pattern database.ApplicationName database.connectTimeout \
    database.query.timeout.ms database.socketTimeout database.targetServerType database.tcpKeepAlive \
    errors.log. errors.max.retries errors.retry. event.converting.failure.handling.mode \
    event.processing.failure.handling.mode executor.shutdown. guardrail. incremental.snapshot. internal. \
    legacy.snapshot. lsn.flush.timeout. max.batch.size max.queue.size memory.management. notification.sink. \
    offset. offsets.storage.topic openlineage. poll.interval.ms query.fetch.size queue.provider.type \
    read.only retriable.restart. schema.refresh.mode signal. slot.max.retries slot.retry.delay.ms \
    slot.seek.to.known.offset.on.start snapshot.delay.ms snapshot.fetch.size snapshot.isolation.mode \
    snapshot.lock snapshot.max.threads statistics.metrics. status.update.interval.ms streaming.delay.ms \
    tasks.max.enforce topic.cache.size transaction.boundary admin.override.";

/// Options of Debezium 1 that people expect to work still, with what has replaced each.
const RETIRED: &[(&str, &str)] = &[
    (".delete.handling.mode", "delete.tombstone.handling.mode"),
    (".drop.tombstones", "delete.tombstone.handling.mode"),
    (".add.source.fields", "add.fields"),
    (".operation.header", "add.headers"),
];

/// Whether the option is refused with any value.
pub(super) fn is_never_supported(option: &str) -> bool {
    UNSUPPORTED.iter().any(|(name, harmless)| *name == option && harmless.is_empty())
}

/// Refuses what would have changed Debezium's behaviour, and warns of the rest.
pub(super) fn review(options: &Options) -> Result<()> {
    let all = options.all();
    let (mut tuning, mut refused) = (Vec::new(), Vec::new());
    for option in all.unread("") {
        // Both prefixes lead to the JDBC driver.
        let name = option
            .strip_prefix("driver.")
            .map_or(option.to_owned(), |name| format!("database.{name}"));
        if let Some((_, harmless)) =
            UNSUPPORTED.iter().find(|(unsupported, _)| *unsupported == name)
        {
            let is_harmless =
                |value: &str| harmless.iter().any(|harmless| value.eq_ignore_ascii_case(harmless));
            if !all.get(option).is_none_or(is_harmless) {
                refused.push(option);
            }
        } else if TUNING.split_whitespace().any(|start| name.starts_with(start)) {
            tuning.push(option);
        } else if option.starts_with("driver.") {
            refused.push(option);
        } else {
            let mut retired =
                RETIRED.iter().chain(super::RENAMED).filter(|(old, _)| option.ends_with(old));
            let hint = match (retired.next(), options.nearest(option)) {
                (Some((_, new)), _) => format!(": it has been replaced by {new}"),
                (None, Some(nearest)) => format!(": did you mean {}?", all.name(&nearest)),
                (None, None) => String::new(),
            };
            all.warn(format!("{} is ignored, as in Debezium 3.6{hint}", all.name(option)));
        }
    }
    if let Some((first, others)) = refused.split_first() {
        let mut error = all.unsupported(first);
        error.message.extend(others.iter().map(|other| format!(", nor {}", all.name(other))));
        return Err(error);
    }
    if !tuning.is_empty() {
        all.warn(format!(
            "these tune Debezium or Kafka Connect, and have no effect here: {}",
            tuning.join(", ")
        ));
    }
    Ok(())
}
