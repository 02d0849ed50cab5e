CREATE TABLE IF NOT EXISTS {qualified_next} (
    consumer TEXT NOT NULL,
    seq      INTEGER NOT NULL,
    PRIMARY KEY (consumer, seq)
) WITHOUT ROWID;
DROP TRIGGER IF EXISTS {on_insert};
DROP TRIGGER IF EXISTS {on_update};
DROP TRIGGER IF EXISTS {on_delete};
DROP INDEX IF EXISTS {keys_index};
CREATE INDEX {keys_index} ON {table} (consumer, topic, key, seq) WHERE processed_at IS NULL;
CREATE INDEX IF NOT EXISTS {failing_index} ON {table} (consumer, seq)
WHERE processed_at IS NULL AND retry_at IS NOT NULL;
CREATE TRIGGER {on_insert} AFTER INSERT ON {table} WHEN NEW.processed_at IS NULL BEGIN
    {refresh_new}
END;
CREATE TRIGGER {on_update} AFTER UPDATE OF processed_at, consumer, topic, key, seq ON {table}
WHEN OLD.processed_at IS NULL OR NEW.processed_at IS NULL BEGIN
    DELETE FROM {next} WHERE consumer = OLD.consumer AND seq = OLD.seq;
    {refresh_old}
    {refresh_new}
END;
CREATE TRIGGER {on_delete} AFTER DELETE ON {table} WHEN OLD.processed_at IS NULL BEGIN
    DELETE FROM {next} WHERE consumer = OLD.consumer AND seq = OLD.seq;
    {refresh_old}
END;
DELETE FROM {qualified_next};
INSERT OR IGNORE INTO {qualified_next} SELECT consumer, seq FROM (
    SELECT consumer, topic, key, min(seq) AS seq FROM {qualified_table} WHERE processed_at IS NULL
    GROUP BY consumer, topic, key, CASE WHEN topic IS NULL OR key IS NULL THEN seq END
) head WHERE {is_free};
