-- Create the outbox.
CREATE TABLE IF NOT EXISTS "outbox" (
    seq            INTEGER PRIMARY KEY AUTOINCREMENT,
    id             TEXT NOT NULL UNIQUE DEFAULT (lower(
        hex(randomblob(4)) || '-' || hex(randomblob(2)) || '-4' || substr(hex(randomblob(2)), 2) || '-' ||
        substr('89ab', 1 + (random() & 3), 1) || substr(hex(randomblob(2)), 2) || '-' || hex(randomblob(6)))),
    aggregate_type TEXT NOT NULL,
    aggregate_id   TEXT NOT NULL,
    event_type     TEXT NOT NULL,
    payload        TEXT,
    payload_bytes  BLOB,
    headers        TEXT CHECK (json_type(headers) IN ('object', 'null')),
    schema_version INTEGER,
    created_at     TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%fZ', 'now')),
    published_at   TEXT
);
CREATE INDEX IF NOT EXISTS "outbox_unsent" ON "outbox" (seq) WHERE published_at IS NULL;
INSERT INTO "postroom_formats" (table_name, version)
VALUES ('outbox', 1)
ON CONFLICT (table_name) DO NOTHING;
