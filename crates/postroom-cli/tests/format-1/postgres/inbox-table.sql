-- Create the inbox.
CREATE TABLE IF NOT EXISTS "inbox" (
    consumer      text NOT NULL,
    event_id      text NOT NULL,
    seq           bigserial,
    topic         text,
    key           text,
    event_type    text,
    payload       text,
    payload_bytes bytea,
    headers       jsonb CHECK (jsonb_typeof(headers) IN ('object', 'null')),
    received_at   timestamptz NOT NULL DEFAULT now(),
    processed_at  timestamptz,
    attempts      integer NOT NULL DEFAULT 0,
    retry_at      timestamptz,
    last_error    text,
    PRIMARY KEY (consumer, event_id)
);
CREATE INDEX IF NOT EXISTS "inbox_waiting" ON "inbox" (consumer, seq) WHERE processed_at IS NULL;
CREATE INDEX IF NOT EXISTS "inbox_waiting_keys" ON "inbox" (consumer, topic, key, seq) WHERE processed_at IS NULL;
CREATE INDEX IF NOT EXISTS "inbox_processed" ON "inbox" (processed_at) WHERE processed_at IS NOT NULL;
INSERT INTO "postroom_formats" (table_name, version)
VALUES ('inbox', 1)
ON CONFLICT (table_name) DO NOTHING;
