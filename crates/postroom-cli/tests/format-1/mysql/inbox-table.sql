-- Create the inbox.
CREATE TABLE IF NOT EXISTS `inbox` (
    consumer      VARBINARY(255) NOT NULL,
    event_id      VARBINARY(255) NOT NULL,
    seq           BIGINT NOT NULL AUTO_INCREMENT UNIQUE,
    topic         TEXT,
    `key`         TEXT,
    event_type    TEXT,
    payload       LONGTEXT,
    payload_bytes LONGBLOB,
    headers       LONGTEXT CHECK (JSON_VALID(headers) AND JSON_TYPE(headers) IN ('OBJECT', 'NULL')),
    received_at   DATETIME(6) NOT NULL DEFAULT (UTC_TIMESTAMP(6)),
    processed_at  DATETIME(6),
    attempts      INTEGER NOT NULL DEFAULT 0,
    retry_at      DATETIME(6),
    last_error    TEXT,
    PRIMARY KEY (consumer, event_id),
    INDEX waiting (processed_at, consumer, seq),
    INDEX waiting_keys (consumer, processed_at, topic(100), `key`(100), seq)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `postroom_formats` (table_name, version)
VALUES ('inbox', 1)
ON DUPLICATE KEY UPDATE table_name = table_name;
