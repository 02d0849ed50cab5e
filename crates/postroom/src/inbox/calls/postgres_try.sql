RETURN QUERY SELECT e.event_id::text, e.topic::text, e.key::text, e.event_type::text, e.payload::text,
                e.headers::jsonb, e.attempts::integer, e.payload_bytes
            FROM {table} e WHERE e.consumer = $1 AND e.event_id = candidate.event_id
            AND num_nulls(e.processed_at) = 1 AND coalesce(e.retry_at <= moment, true)
            AND (num_nulls(e.topic, e.key) > 0 OR e.seq = (
                SELECT f.seq FROM {table} f WHERE f.consumer = $1 AND f.processed_at IS NULL
                AND (f.topic, f.key) >= (e.topic, e.key) ORDER BY f.topic, f.key, f.seq LIMIT 1))
            AND CASE WHEN e.key = '{barrier}' THEN coalesce(e.seq <= (
                SELECT f.seq FROM {table} f WHERE f.consumer = $1 AND f.processed_at IS NULL
                AND f.topic || '' = e.topic ORDER BY f.seq LIMIT 1), true)
            ELSE coalesce((
                SELECT (f.topic, f.key) <> (e.topic, '{barrier}') OR f.seq > e.seq
                FROM {table} f WHERE f.consumer = $1 AND f.processed_at IS NULL
                AND (f.topic, f.key) >= (e.topic, '{barrier}') ORDER BY f.topic, f.key, f.seq LIMIT 1), true) END
            FOR UPDATE OF e SKIP LOCKED;
            IF FOUND THEN RETURN; END IF;
