-- Create the inbox.
CREATE TABLE IF NOT EXISTS "inbox" (
    consumer      TEXT NOT NULL,
    event_id      TEXT NOT NULL,
    seq           INTEGER PRIMARY KEY AUTOINCREMENT,
    topic         TEXT,
    key           TEXT,
    event_type    TEXT,
    payload       TEXT,
    payload_bytes BLOB,
    headers       TEXT CHECK (json_type(headers) IN ('object', 'null')),
    received_at   TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%fZ', 'now')),
    processed_at  TEXT,
    attempts      INTEGER NOT NULL DEFAULT 0,
    retry_at      TEXT,
    last_error    TEXT,
    UNIQUE (consumer, event_id)
);
CREATE INDEX IF NOT EXISTS "inbox_waiting" ON "inbox" (consumer, seq) WHERE processed_at IS NULL;
CREATE INDEX IF NOT EXISTS "inbox_waiting_keys" ON "inbox" (consumer, topic, key, seq) WHERE processed_at IS NULL;
CREATE INDEX IF NOT EXISTS "inbox_processed" ON "inbox" (processed_at) WHERE processed_at IS NOT NULL;
INSERT INTO "postroom_formats" (table_name, version)
VALUES ('inbox', 1)
ON CONFLICT (table_name) DO NOTHING;
