-- Create postroom's own tables.
CREATE TABLE IF NOT EXISTS "postroom_formats" (
    table_name text PRIMARY KEY,
    version    integer NOT NULL
);
CREATE TABLE IF NOT EXISTS "postroom_routes" (
    name          text PRIMARY KEY,
    id            text NOT NULL,
    cluster       text,
    outbox        text NOT NULL,
    owns          text UNIQUE,
    mode          text NOT NULL,
    on_sent       text NOT NULL,
    destination   text NOT NULL,
    retention     text,
    delivered     boolean NOT NULL,
    slot          text,
    slot_phase    text,
    slot_position text,
    published     text,
    started_at    timestamptz NOT NULL
);
CREATE TABLE IF NOT EXISTS "postroom_leases" (
    route      text NOT NULL,
    lane       integer NOT NULL,
    holder     text,
    epoch      bigint NOT NULL,
    expires_ms bigint NOT NULL,
    problem    text,
    PRIMARY KEY (route, lane)
);
CREATE TABLE IF NOT EXISTS "postroom_relays" (
    route      text NOT NULL,
    relay      text NOT NULL,
    expires_ms bigint NOT NULL,
    PRIMARY KEY (route, relay)
);
CREATE TABLE IF NOT EXISTS "postroom_parked" (
    n                bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    route            text NOT NULL,
    event_id         text,
    reason           text,
    topic            text NOT NULL,
    record_key       bytea,
    record_value     bytea,
    record_partition integer,
    headers          text NOT NULL,
    outbox_row       text,
    key_hash         text,
    record_hash      text UNIQUE,
    parked_at        timestamptz NOT NULL DEFAULT (now())
);
CREATE TABLE IF NOT EXISTS "postroom_dropped" (
    n          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    route      text NOT NULL,
    event_id   text NOT NULL,
    dropped_at timestamptz NOT NULL DEFAULT (now())
);
CREATE INDEX IF NOT EXISTS postroom_parked_by_key ON "postroom_parked" (route, key_hash, n);
INSERT INTO "postroom_formats" (table_name, version)
VALUES ('postroom_formats', 1), ('postroom_routes', 1), ('postroom_leases', 1), ('postroom_relays', 1), ('postroom_parked', 1), ('postroom_dropped', 1)
ON CONFLICT (table_name) DO NOTHING;
