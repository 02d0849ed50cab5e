SELECT seq INTO first_seq FROM {table} FORCE INDEX (waiting_hashes)
                WHERE consumer = consumer_name AND processed_at IS NULL AND key_hash = found_hash
                ORDER BY seq LIMIT 1;
                IF first_seq = found_seq THEN
                    SELECT topic, CAST(`key` AS BINARY) = '{barrier}',
                        CONV(LEFT(SHA2(CONCAT(LENGTH(topic), ' ', topic, '{barrier}'), 256), 15), 16, 10)
                    INTO found_topic, is_barrier, barrier_hash FROM {table} FORCE INDEX (PRIMARY)
                    WHERE consumer = consumer_name AND event_id = found_id;
                    IF is_barrier THEN
                        SELECT seq INTO first_seq FROM {table} FORCE INDEX (waiting)
                        WHERE consumer = consumer_name AND processed_at IS NULL
                        AND CAST(topic AS BINARY) = found_topic ORDER BY seq LIMIT 1;
                    ELSE
                        SELECT COALESCE(MIN(seq), found_seq) INTO first_seq FROM {table} FORCE INDEX (waiting_hashes)
                        WHERE consumer = consumer_name AND processed_at IS NULL AND key_hash = barrier_hash
                        AND seq < found_seq;
                    END IF;
                END IF;
                IF first_seq = found_seq THEN
                    SELECT event_id INTO taken FROM {table} FORCE INDEX (PRIMARY)
                    WHERE consumer = consumer_name AND event_id = found_id AND processed_at IS NULL
                    AND (retry_at IS NULL OR retry_at <= moment) FOR UPDATE SKIP LOCKED;
                    IF taken IS NOT NULL THEN LEAVE search; END IF;
                END IF;
