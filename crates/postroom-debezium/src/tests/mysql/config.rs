use postroom_model::mysql::Flavor;

use super::{MARIADB, MYSQL};
use crate::tests::fixture::{assert_says, connector, load, refusal};
use crate::{FirstStart, OffsetStore, SnapshotMode, read_config};

#[test]
fn a_usual_config_is_honoured_or_harmless() {
    let connector = connector(&format!(
        "{MARIADB}database.hostname=db\ndatabase.port=3307\ndatabase.user=me\ndatabase.password=x
         database.ssl.mode=verify-full\ndatabase.server.id=4294967295\ndatabase.include.list=app,mysql
         table.exclude.list=app.b\nsignal.data.collection=`ops`.`signals`
         schema.history.internal.kafka.topic=history\nschema.history.internal.producer.sasl.mechanism=PLAIN
         snapshot.locking.mode=none\ndriver.connectionTimeZone=UTC\ndatabase.allowPublicKeyRetrieval=true
         binlog.buffer.size=0\nslot.name=Not a slot"
    ));
    let parameters =
        connector.database.parameters.iter().map(|(name, value)| format!("{name}={value}"));
    assert_eq!(
        Vec::from_iter(parameters).join(" "),
        "host=db password=x ssl-mode=VERIFY_IDENTITY port=3307 user=me"
    );
    let binlog = connector.binlog.as_ref().unwrap();
    assert_eq!((binlog.flavor, binlog.server_id), (Flavor::MariaDb, Some(u32::MAX)));
    assert_eq!(binlog.history_topic.as_deref(), Some("history"));
    let tables =
        [("app", "a"), ("app", "b"), ("other", "a"), ("mysql", "user"), ("ops", "signals")];
    assert_eq!(
        tables.map(|(db, name)| connector.captures(db, name).unwrap()),
        [true, false, false, false, true]
    );
    assert_says(&connector.table_filters, &["database.include.list", "table.exclude.list"]);
    let [ignored, tuning] = &connector.warnings[..] else { panic!("{:?}", connector.warnings) };
    assert_says(ignored, &["slot.name is ignored"]);
    assert_says(tuning, &["sasl.mechanism", "locking", "TimeZone", "PublicKey", "buffer"]);

    let all = super::super::fixture::connector(&format!("{MYSQL}table.ignore.builtin=false"));
    assert!(all.captures("mysql", "user").unwrap() && all.captures("pg_app", "a").unwrap());
}

#[test]
fn every_snapshot_mode_says_how_to_start() {
    let based = "configuration_based\nsnapshot.mode.configuration.based.start.stream=true\nsnapshot.mode.configuration.based.snapshot";
    for (mode, expected) in [
        ("initial", (SnapshotMode::Initial, FirstStart::Snapshot, false)),
        ("when_needed", (SnapshotMode::Initial, FirstStart::Snapshot, true)),
        ("always", (SnapshotMode::Always, FirstStart::Snapshot, false)),
        ("initial_only", (SnapshotMode::InitialOnly, FirstStart::Snapshot, false)),
        ("schema_only", (SnapshotMode::NoData, FirstStart::Snapshot, false)),
        ("never", (SnapshotMode::NoData, FirstStart::OldestLog, false)),
        ("recovery", (SnapshotMode::NoData, FirstStart::Refuse, false)),
        (&format!("{based}.schema=true"), (SnapshotMode::NoData, FirstStart::Snapshot, false)),
        (&format!("{based}.data=true"), (SnapshotMode::Always, FirstStart::Snapshot, false)),
        (
            &format!("{based}.on.data.error=true"),
            (SnapshotMode::NoData, FirstStart::OldestLog, true),
        ),
    ] {
        let it = connector(&format!("{MYSQL}snapshot.mode={mode}"));
        assert_eq!(
            (it.snapshot_mode, it.binlog.unwrap().first_start, it.snapshots_when_needed),
            expected,
            "{mode}"
        );
    }
}

#[test]
fn a_bad_or_unsupported_option_is_refused_by_name() {
    for line in [
        "database.server.id=0",
        "database.ssl.mode=require",
        "database.ssl.truststore=/trust.jks",
        "database.ssl.keystore=/key.jks",
        "database.protocol=jdbc:mysql:aws",
        "driver.trustCertificateKeyStoreUrl=file:/trust.jks",
        "snapshot.mode=custom",
        "snapshot.mode=configuration_based",
        "time.precision.mode=adaptive",
        "bigint.unsigned.handling.mode=string",
        "gtid.source.includes=a\ngtid.source.excludes=b",
        "gtid.ignore.on.recovery=true",
        "database.include.list=a\ndatabase.exclude.list=b",
        "converters=isbn",
        "isbn.type=com.example.IsbnConverter\nconverters=isbn",
        "z.fallback.date=soon\nconverters=z\nz.type=io.debezium.connector.binlog.converters.ZeroDateFallbackConverter",
        "internal.schema.history.internal.ddl.filter=.*",
        "connector.class=com.example.MySqlConnector",
    ] {
        assert_says(&refusal(&format!("{MYSQL}{line}")), &[line.split_once('=').unwrap().0]);
    }
    // Without TLS, Debezium doesn't open it either.
    assert!(connector(&format!("{MARIADB}database.ssl.truststore=/trust.jks")).warnings.is_empty());
}

#[test]
fn debezium_1s_names_are_honoured() {
    let text = format!(
        "{MYSQL}database.server.name=shop\ndatabase.whitelist=app\ndatabase.history.kafka.topic=history
         database.history.store.only.monitored.tables.ddl=true"
    );
    let connector = load(&read_config(&text, None).unwrap()).unwrap();
    assert!(connector.captures("app", "a").unwrap() && !connector.describes("other", "a").unwrap());
    assert_eq!(connector.binlog.unwrap().history_topic.as_deref(), Some("history"));
}

#[test]
fn the_worker_or_the_server_says_where_offsets_are() {
    let connect = format!("{MYSQL}name=orders\ntopic.prefix=shop\n");
    let server = format!(
        "debezium.sink.type=kafka\ndebezium.source.{MYSQL}debezium.source.topic.prefix=shop\ndebezium.source."
    );
    let topic =
        |name: &str| Some(OffsetStore::Topic { name: name.into(), brokers: Some("k:9092".into()) });
    let file = Some(OffsetStore::File("/offsets".into()));
    let distributed = Some("bootstrap.servers=k:9092\noffset.storage.topic=offsets");
    for (text, worker, store, name) in [
        (connect.clone(), None, None, "orders"),
        (connect.clone(), distributed, topic("offsets"), "orders"),
        (connect.clone() + "offsets.storage.topic=own", distributed, topic("own"), "orders"),
        (connect, Some("offset.storage.file.filename=/offsets"), file.clone(), "orders"),
        (server.clone() + "offset.storage.file.filename=/offsets", None, file, "kafka"),
        (
            server + "offset.storage=io.debezium.storage.redis.offset.RedisOffsetBackingStore",
            None,
            None,
            "kafka",
        ),
    ] {
        let connector = load(&read_config(&text, worker).unwrap()).unwrap();
        assert_eq!(connector.offset_key(), format!(r#"["{name}",{{"server":"shop"}}]"#));
        assert_eq!(
            (connector.binlog.unwrap().offsets, connector.warnings),
            (store, vec![]),
            "{text}"
        );
    }
}
