-- Create postroom's own tables.
CREATE TABLE IF NOT EXISTS `postroom_formats` (
    table_name varchar(255) PRIMARY KEY,
    version    integer NOT NULL
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
CREATE TABLE IF NOT EXISTS `postroom_routes` (
    name          varchar(255) PRIMARY KEY,
    id            text NOT NULL,
    cluster       text,
    outbox        text NOT NULL,
    owns          varchar(255) UNIQUE,
    mode          text NOT NULL,
    on_sent       text NOT NULL,
    destination   text NOT NULL,
    retention     text,
    delivered     boolean NOT NULL,
    slot          text,
    slot_phase    text,
    slot_position text,
    published     text,
    started_at    datetime(6) NOT NULL
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
CREATE TABLE IF NOT EXISTS `postroom_leases` (
    route      varchar(255) NOT NULL,
    lane       integer NOT NULL,
    holder     text,
    epoch      bigint NOT NULL,
    expires_ms bigint NOT NULL,
    problem    text,
    PRIMARY KEY (route, lane)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
CREATE TABLE IF NOT EXISTS `postroom_relays` (
    route      varchar(255) NOT NULL,
    relay      varchar(255) NOT NULL,
    expires_ms bigint NOT NULL,
    PRIMARY KEY (route, relay)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
CREATE TABLE IF NOT EXISTS `postroom_parked` (
    n                bigint AUTO_INCREMENT PRIMARY KEY,
    route            varchar(255) NOT NULL,
    event_id         text,
    reason           longtext,
    topic            text NOT NULL,
    record_key       longblob,
    record_value     longblob,
    record_partition integer,
    headers          longtext NOT NULL,
    outbox_row       text,
    key_hash         varchar(255),
    record_hash      varchar(255) UNIQUE,
    parked_at        datetime(6) NOT NULL DEFAULT (UTC_TIMESTAMP(6)),
    INDEX by_key (route, key_hash, n)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
CREATE TABLE IF NOT EXISTS `postroom_dropped` (
    n          bigint AUTO_INCREMENT PRIMARY KEY,
    route      varchar(255) NOT NULL,
    event_id   text NOT NULL,
    dropped_at datetime(6) NOT NULL DEFAULT (UTC_TIMESTAMP(6))
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `postroom_formats` (table_name, version)
VALUES ('postroom_formats', 1), ('postroom_routes', 1), ('postroom_leases', 1), ('postroom_relays', 1), ('postroom_parked', 1), ('postroom_dropped', 1)
ON DUPLICATE KEY UPDATE table_name = table_name;
