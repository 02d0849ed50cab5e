BEGIN
    DECLARE highest BIGINT DEFAULT 9223372036854775807;
    DECLARE moment DATETIME(6) DEFAULT UTC_TIMESTAMP(6);
    DECLARE origin BIGINT DEFAULT RAND() * POW(16, 15);
    DECLARE taken, found_id VARBINARY(255);
    DECLARE found_seq, found_hash, first_seq, barrier_hash, sampled, {sample} BIGINT;
    DECLARE found_topic BLOB;
    DECLARE is_barrier BOOLEAN;
    DECLARE found_due DATETIME(6);
    DECLARE last_due DATETIME(6) DEFAULT '1000-01-01';
    DECLARE last_hash BIGINT DEFAULT -1;
    DECLARE end_hash BIGINT DEFAULT highest;
    DECLARE oldest CURSOR FOR SELECT event_id, seq, key_hash, retry_at FROM {table} FORCE INDEX (waiting)
        WHERE consumer = consumer_name AND processed_at IS NULL ORDER BY seq LIMIT {oldest_events};
    DECLARE sample_by_age CURSOR FOR SELECT event_id, seq, key_hash FROM {table} FORCE INDEX (seq)
        WHERE seq IN ({sample}) ORDER BY seq;
    DECLARE CONTINUE HANDLER FOR NOT FOUND SET found_id = NULL, first_seq = NULL;

    search: BEGIN
        -- Events whose retry is due.
        retries: LOOP
            SELECT event_id, seq, key_hash, retry_at INTO found_id, found_seq, found_hash, found_due
            FROM {table} FORCE INDEX (takeable)
            WHERE consumer = consumer_name AND processed_at IS NULL AND retry_at <= moment
            AND (retry_at > last_due OR retry_at = last_due AND key_hash > last_hash)
            ORDER BY retry_at, key_hash, seq LIMIT 1;
            IF found_id IS NULL THEN LEAVE retries; END IF;
            SET last_due = found_due, last_hash = found_hash;
            {try_candidate}
        END LOOP;

        -- The oldest events.
        SET last_hash = -1;
        OPEN oldest;
        by_age: LOOP
            FETCH oldest INTO found_id, found_seq, found_hash, found_due;
            IF found_id IS NULL THEN LEAVE by_age; END IF;
            IF found_hash <> last_hash AND found_due IS NULL THEN
                {try_candidate}
            END IF;
            SET last_hash = found_hash;
        END LOOP;

        -- One event of each key, a few keys at a time, once round from a random one.
        SET last_hash = origin;
        WHILE end_hash IS NOT NULL DO
            SET sampled = 0, {clear_sample};
            WHILE end_hash IS NOT NULL AND sampled < {sampled_keys} DO
                SELECT event_id, seq, key_hash INTO found_id, found_seq, found_hash
                FROM {table} FORCE INDEX (takeable)
                WHERE consumer = consumer_name AND processed_at IS NULL AND retry_at IS NULL
                AND key_hash > last_hash ORDER BY key_hash, seq LIMIT 1;
                IF found_id IS NOT NULL AND found_hash <= end_hash THEN
                    SET {add_to_sample},
                        sampled = sampled + 1, last_hash = found_hash;
                ELSE
                    SET end_hash = IF(end_hash = highest, origin, NULL), last_hash = -1;
                END IF;
            END WHILE;
            OPEN sample_by_age;
            by_key: LOOP
                FETCH sample_by_age INTO found_id, found_seq, found_hash;
                IF found_id IS NULL THEN LEAVE by_key; END IF;
                {try_candidate}
            END LOOP;
            CLOSE sample_by_age;
        END WHILE;
    END;

    IF taken IS NOT NULL THEN SAVEPOINT postroom_work; END IF;
    SELECT CONVERT(event_id USING utf8mb4) AS event_id, topic, `key`, event_type, payload, headers, attempts,
        payload_bytes
    FROM {table} FORCE INDEX (PRIMARY) WHERE consumer = consumer_name AND event_id = taken FOR UPDATE;
END
