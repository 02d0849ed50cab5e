#variable_conflict use_column
DECLARE
    highest constant bigint := 9223372036854775807;
    moment constant timestamptz := clock_timestamp();
    origin constant bigint := random() * 9e18;
    candidate record;
    last_due timestamptz := '-infinity';
    last_hash bigint := -1;
    end_hash bigint := highest;
    ids text[];
    seqs bigint[];
BEGIN
    -- Events whose retry is due.
    LOOP
        SELECT event_id, retry_at, {key_hash} AS hash INTO candidate
        FROM {table} WHERE consumer = $1 AND processed_at IS NULL AND retry_at <= moment
        AND (retry_at, {key_hash}, seq) > (last_due, last_hash, highest)
        ORDER BY retry_at, hash, seq LIMIT 1;
        EXIT WHEN NOT FOUND;
        last_due := candidate.retry_at;
        last_hash := candidate.hash;
        {try_candidate}
    END LOOP;

    -- The oldest events.
    last_hash := -1;
    FOR candidate IN SELECT event_id, retry_at, {key_hash} AS hash
        FROM {table} WHERE consumer = $1 AND processed_at IS NULL ORDER BY seq LIMIT {oldest_events}
    LOOP
        IF candidate.hash <> last_hash AND candidate.retry_at IS NULL THEN
            {try_candidate}
        END IF;
        last_hash := candidate.hash;
    END LOOP;

    -- One event of each key, a few keys at a time, once round from a random one.
    last_hash := origin;
    WHILE end_hash IS NOT NULL LOOP
        ids := NULL;
        seqs := NULL;
        WHILE end_hash IS NOT NULL AND coalesce(cardinality(ids), 0) < {sampled_keys} LOOP
            SELECT event_id, seq, {key_hash} AS hash INTO candidate
            FROM {table} WHERE consumer = $1 AND processed_at IS NULL AND retry_at IS NULL
            AND {key_hash} > last_hash
            ORDER BY retry_at, hash, seq LIMIT 1;
            IF candidate.hash <= end_hash THEN
                ids := ids || candidate.event_id::text;
                seqs := seqs || candidate.seq::bigint;
                last_hash := candidate.hash;
            ELSE
                end_hash := CASE WHEN end_hash = highest THEN origin END;
                last_hash := -1;
            END IF;
        END LOOP;
        FOR candidate IN SELECT event_id FROM unnest(ids, seqs) AS sample (event_id, seq) ORDER BY seq LOOP
            {try_candidate}
        END LOOP;
    END LOOP;
END
