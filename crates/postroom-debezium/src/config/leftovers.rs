//! What becomes of the options that nothing has read.

use super::options::Options;
use crate::error::Result;

/// Options that postroom doesn't support, with the values under which that makes no difference.
type Unsupported = [(&'static str, &'static [&'static str])];

const UNSUPPORTED: &Unsupported = &[
    ("database.socketFactory", &[]),
    ("exactly.once.support", &["requested"]),
    ("notification.enabled.channels", &["log"]),
    ("openlineage.integration.enabled", &["false"]),
    ("snapshot.query.mode", &["select_all"]),
    ("snapshot.tables.order.by.row.count", &["disabled"]),
    ("source.struct.version", &["v2"]),
    (
        "transaction.metadata.factory",
        &["io.debezium.pipeline.txmetadata.DefaultTransactionMetadataFactory"],
    ),
];

const UNSUPPORTED_FOR_POSTGRES: &Unsupported = &[
    ("converters", &[]),
    ("database.gssEncMode", &["disable", "allow"]),
    ("database.channelBinding", &["disable", "prefer"]),
    ("database.authenticationPluginClassName", &[]),
    ("database.options", &[]),
    ("database.ssl", &["false"]),
    ("database.sslfactory", &[]),
    ("database.sslNegotiation", &["postgres"]),
    ("database.sslpasswordcallback", &[]),
    ("database.requireAuth", &[]),
    ("database.service", &[]),
    ("database.sslhostnameverifier", &[]),
    ("database.sslpassword", &[]),
    ("flush.lsn.source", &["true"]),
    ("include.schema.comments", &["false"]),
    ("lsn.flush.mode", &["connector", "connector_and_driver"]),
    ("money.fraction.digits", &["2"]),
    ("slot.stream.params", &[]),
    (
        "sourceinfo.struct.maker",
        &["io.debezium.connector.postgresql.PostgresSourceInfoStructMaker"],
    ),
    ("table.ignore.builtin", &["true"]),
    ("topic.naming.strategy", &["io.debezium.schema.SchemaTopicNamingStrategy"]),
    ("xmin.fetch.interval.ms", &["0"]),
];

const UNSUPPORTED_FOR_BINLOG: &Unsupported = &[
    ("database.authenticationPlugins", &[]),
    ("database.clientCertificateKeyStoreUrl", &[]),
    ("database.credentialType", &[]),
    ("database.defaultAuthenticationPlugin", &[]),
    (
        "database.jdbc.driver",
        &["com.mysql.cj.jdbc.Driver", "com.mysql.jdbc.Driver", "org.mariadb.jdbc.Driver"],
    ),
    ("database.keyStore", &[]),
    ("database.protocol", &["jdbc:mysql", "jdbc:mariadb"]),
    ("database.serverSslCert", &[]),
    ("database.sessionVariables", &[]),
    ("database.socksProxyHost", &[]),
    ("database.tlsCiphersuites", &[]),
    ("database.tlsVersions", &["TLSv1.2", "TLSv1.2,TLSv1.3"]),
    ("database.trustCertificateKeyStoreUrl", &[]),
    ("database.trustStore", &[]),
    ("gtid.ignore.on.recovery", &["false"]),
    ("internal.schema.history.internal.ddl.filter", &[]),
    (
        "sourceinfo.struct.maker",
        &[
            "io.debezium.connector.mysql.MySqlSourceInfoStructMaker",
            "io.debezium.connector.mariadb.MariaDbSourceInfoStructMaker",
        ],
    ),
    // With no schemas between databases and tables, the two give the same names.
    (
        "topic.naming.strategy",
        &[
            "io.debezium.schema.SchemaTopicNamingStrategy",
            "io.debezium.schema.DefaultTopicNamingStrategy",
        ],
    ),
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

/// The same, of the connectors for a binlog and of their drivers.
const BINLOG_TUNING: &str = "binlog. connect.keep.alive connect.timeout.ms connector.adapter \
    database.allowPublicKeyRetrieval database.autoReconnect database.characterEncoding \
    database.connectionTimeZone database.enabledTLSProtocols database.history database.requireSSL \
    database.server.id.offset database.serverTimezone database.useSSL database.useUnicode \
    database.verifyServerCertificate database.zeroDateTimeBehavior ddl.parser. \
    event.deserialization.failure.handling.mode gtid.new.channel.position \
    inconsistent.schema.handling.mode min.row.count.to.stream.results schema.history. \
    snapshot.mode.configuration.based. snapshot.new.tables use.nongraceful.disconnect";

/// Options of Debezium 1 that people expect to work still, with what has replaced each.
const RETIRED: &[(&str, &str)] = &[
    (".delete.handling.mode", "delete.tombstone.handling.mode"),
    (".drop.tombstones", "delete.tombstone.handling.mode"),
    (".add.source.fields", "add.fields"),
    (".operation.header", "add.headers"),
];

/// Whether the option is refused with any value.
pub(super) fn is_never_supported(option: &str) -> bool {
    let mut all =
        [UNSUPPORTED, UNSUPPORTED_FOR_POSTGRES, UNSUPPORTED_FOR_BINLOG].into_iter().flatten();
    all.any(|(name, harmless)| *name == option && harmless.is_empty())
}

/// Refuses what would have changed Debezium's behaviour, and warns of the rest.
pub(super) fn review(options: &Options, has_binlog: bool) -> Result<()> {
    let (unsupported, own_tuning) = match has_binlog {
        true => (UNSUPPORTED_FOR_BINLOG, BINLOG_TUNING),
        false => (UNSUPPORTED_FOR_POSTGRES, ""),
    };
    let tuning_starts = || TUNING.split_whitespace().chain(own_tuning.split_whitespace());
    let all = options.all();
    let (mut tuning, mut refused) = (Vec::new(), Vec::new());
    for option in all.unread("") {
        // Both prefixes lead to the JDBC driver.
        let name = option
            .strip_prefix("driver.")
            .map_or(option.to_owned(), |name| format!("database.{name}"));
        if let Some((_, harmless)) =
            UNSUPPORTED.iter().chain(unsupported).find(|(unsupported, _)| *unsupported == name)
        {
            let is_harmless =
                |value: &str| harmless.iter().any(|harmless| value.eq_ignore_ascii_case(harmless));
            if !all.get(option).is_none_or(is_harmless) {
                refused.push(option);
            }
        } else if tuning_starts().any(|start| name.starts_with(start)) {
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
