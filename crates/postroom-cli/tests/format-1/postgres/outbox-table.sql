-- Create the outbox.
CREATE TABLE IF NOT EXISTS "outbox" (
    seq            bigint GENERATED ALWAYS AS IDENTITY (CACHE 1) PRIMARY KEY,
    id             uuid NOT NULL UNIQUE DEFAULT gen_random_uuid(),
    aggregate_type text NOT NULL,
    aggregate_id   text NOT NULL,
    event_type     text NOT NULL,
    payload        jsonb,
    payload_bytes  bytea,
    headers        jsonb CHECK (jsonb_typeof(headers) IN ('object', 'null')),
    schema_version integer,
    created_at     timestamptz NOT NULL DEFAULT now(),
    published_at   timestamptz
);
CREATE INDEX IF NOT EXISTS "outbox_unsent" ON "outbox" (seq) WHERE published_at IS NULL;
INSERT INTO "postroom_formats" (table_name, version)
VALUES ('outbox', 1)
ON CONFLICT (table_name) DO NOTHING;

-- Publish the outbox's inserts, which only --mode tail needs.
DO $$ BEGIN
    IF NOT EXISTS (SELECT FROM pg_publication WHERE pubname = 'postroom_outbox') THEN
        CREATE PUBLICATION postroom_outbox FOR TABLE "outbox" WITH (publish = 'insert', publish_via_partition_root = true);
    ELSIF NOT EXISTS (SELECT FROM pg_publication_tables WHERE pubname = 'postroom_outbox' AND tablename = 'outbox') THEN
        ALTER PUBLICATION postroom_outbox ADD TABLE "outbox";
    END IF;
END $$;
