SELECT json_agg(t) AS layouts FROM (
    SELECT c.oid::bigint, relnatts AS width,
        (SELECT xmin::text::bigint FROM pg_attribute WHERE (attrelid, attnum) = (c.oid, -1)) AS made_by,
        ARRAY(SELECT to_json(a) FROM (
            SELECT attnum AS number, attname AS name, xmin::text::bigint AS version,
                CASE atttypid WHEN 'varchar'::regtype THEN 'text'::regtype ELSE atttypid END::bigint AS type_oid,
                atthasmissing AS was_filled, attgenerated AS generation,
                relreplident = 'f' OR EXISTS (
                    SELECT FROM pg_index WHERE indrelid = c.oid AND attnum = ANY ((indkey::int2[])[:indnkeyatts - 1])
                    AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END
                ) AS is_in_identity,
                CASE WHEN atttypid < 16384 THEN '{{}}' ELSE (
                    WITH RECURSIVE used(type) AS (
                        SELECT atttypid UNION SELECT inner_type FROM used JOIN pg_type t ON t.oid = type, LATERAL (
                            SELECT unnest(ARRAY[typbasetype, typelem])
                            UNION ALL SELECT f.atttypid FROM pg_attribute f WHERE f.attrelid = typrelid
                            UNION ALL SELECT rngsubtype FROM pg_range WHERE rngtypid = type
                        ) i(inner_type) WHERE inner_type >= 16384
                    )
                    SELECT json_build_object(
                        'labels', (SELECT coalesce(json_object_agg(e.oid, e.xmin::text::bigint), '{{}}')
                                   FROM pg_enum e WHERE enumtypid = ANY (types)),
                        'fields', ARRAY(SELECT f.attnum FROM pg_type t JOIN pg_attribute f ON f.attrelid = typrelid
                                        WHERE t.oid = ANY (types) AND f.attnum > 0 AND NOT f.attisdropped ORDER BY t.oid, 1))
                    FROM (SELECT array_agg(type) FROM used) u(types)
                ) END AS spelling
            FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
        ) a ORDER BY number) AS columns,
        ARRAY(SELECT attname FROM (
            SELECT (indkey::int2[])[:indnkeyatts - 1] AS numbers FROM pg_index JOIN pg_class i ON i.oid = indexrelid
            WHERE indrelid = c.oid AND indisunique AND indisvalid AND indimmediate AND indpred IS NULL
              AND indexprs IS NULL AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid
                  AND attnum = ANY ((indkey::int2[])[:indnkeyatts - 1]) AND NOT attnotnull)
            ORDER BY indisreplident DESC, indisprimary DESC, i.relname LIMIT 1
        ) best, unnest(numbers) WITH ORDINALITY k(number, place), pg_attribute
        WHERE (attrelid, attnum) = (c.oid, number) ORDER BY place) AS key,
        EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary AND indimmediate) AS has_primary_key,
        (SELECT i.relname FROM pg_index JOIN pg_class i ON i.oid = indexrelid
         WHERE indrelid = c.oid AND indisreplident) AS identity_index
    FROM pg_class c WHERE c.oid = ANY ({tables})
) t
