-- Create the outbox.
CREATE TABLE IF NOT EXISTS `outbox` (
    seq            BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
    id             CHAR(36) NOT NULL DEFAULT (UUID()) UNIQUE,
    aggregate_type TEXT NOT NULL,
    aggregate_id   TEXT NOT NULL,
    event_type     TEXT NOT NULL,
    payload        LONGTEXT,
    payload_bytes  LONGBLOB,
    headers        LONGTEXT CHECK (JSON_VALID(headers) AND JSON_TYPE(headers) IN ('OBJECT', 'NULL')),
    schema_version INTEGER,
    created_at     DATETIME(6) NOT NULL DEFAULT (UTC_TIMESTAMP(6)),
    published_at   DATETIME(6),
    INDEX unsent (published_at, seq)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
CREATE TABLE IF NOT EXISTS `outbox_locks` (
    slot INTEGER NOT NULL PRIMARY KEY
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT IGNORE INTO `outbox_locks` (slot)
WITH RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i + 1 < 64)
SELECT a.i * 64 + b.i FROM n a, n b;
INSERT INTO `postroom_formats` (table_name, version)
VALUES ('outbox', 1)
ON DUPLICATE KEY UPDATE table_name = table_name;
