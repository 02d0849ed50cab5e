WITH publications AS MATERIALIZED (
    SELECT oid::bigint, pubname = {publication} AS is_main, xmin::text::bigint AS version, pubowner::bigint AS owner,
        puballtables AS has_all_tables, pubinsert AS inserts, pubupdate AS updates, pubdelete AS deletes,
        pubtruncate AS truncates, pubviaroot AS is_via_root,
        coalesce(to_jsonb(p) ->> 'pubgencols' = 's', false) AS has_generated,
        coalesce(obj_description(oid, 'pg_publication'), '') AS comment,
        pg_has_role(pubowner, 'USAGE') AND NOT current_setting('transaction_read_only')::bool AS is_writable,
        EXISTS (SELECT FROM pg_replication_slots WHERE slot_name IN ({slots})
                AND age(p.xmin) NOT BETWEEN 0 AND age(catalog_xmin)) AS is_older_than_slot
    FROM pg_publication p WHERE pubname IN ({publication}, {inserts})
), published AS MATERIALIZED (
    SELECT schemaname, tablename, to_jsonb(t) AS facts FROM pg_publication_tables t WHERE pubname = {publication}
)
SELECT pg_current_snapshot() AS transactions, (SELECT json_agg(p) FROM publications p) AS publications,
    (SELECT json_agg(t ORDER BY schema, name) FROM (
    SELECT c.oid::bigint, nspname AS schema, relname AS name, relkind = 'p' AS is_partitioned,
        relfilenode::bigint AS filenode, relreplident AS replica_identity,
        (has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT')) IS TRUE AS is_readable,
        reltuples AS estimated_rows, facts ->> 'rowfilter' AS row_filter,
        facts -> 'attnames' AS published_columns, facts IS NOT NULL AS is_listed,
        relispartition AS is_partition,
        ARRAY(SELECT inhparent::bigint FROM pg_inherits WHERE inhrelid = c.oid) AS parents,
        (SELECT h.xmin::text::bigint FROM pg_inherits h JOIN pg_attribute a ON (attrelid, attnum) = (inhrelid, -1)
         WHERE inhrelid = c.oid AND relispartition AND h.xmin = a.xmin) AS made_as_partition_by,
        (SELECT xmin::text::bigint FROM pg_inherits WHERE inhrelid = c.oid AND relispartition) AS attached_by,
        c.xmin::text::bigint AS version, relpersistence = 'p' AS is_logged,
        relreplident = 'f' AND relkind = 'r' OR EXISTS (
            SELECT FROM pg_index WHERE indrelid = c.oid AND indisvalid AND indimmediate AND CASE
                WHEN relkind = 'p' OR relreplident = 'd' THEN indisprimary
                WHEN relreplident = 'i' THEN indisreplident END
        ) AS has_identity,
        (SELECT max(attgenerated::text) FROM pg_attribute
         WHERE {can_publish_generated} AND attrelid = c.oid AND attgenerated <> '' AND NOT attisdropped
           AND (relreplident = 'f' OR EXISTS (
               SELECT FROM pg_index WHERE indrelid = c.oid AND attnum = ANY ((indkey::int2[])[:indnkeyatts - 1])
               AND CASE relreplident WHEN 'd' THEN indisprimary ELSE indisreplident END
           ))) AS generated_identity,
        r.oid::bigint AS membership, {schema_membership} AS schema_membership, i.oid::bigint AS inserts_membership,
        (r.xmin = i.xmin) IS TRUE AS was_added_by_trigger, to_jsonb(r) ->> 'prattrs' IS NOT NULL AS has_column_list
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    LEFT JOIN pg_publication_rel r
        ON r.prrelid = c.oid AND r.prpubid = (SELECT oid::oid FROM publications WHERE is_main)
    LEFT JOIN pg_publication_rel i
        ON i.prrelid = c.oid AND i.prpubid = (SELECT oid::oid FROM publications WHERE NOT is_main)
    LEFT JOIN published ON (schemaname, tablename) = (nspname, relname)
    WHERE relkind IN ('r', 'p') AND relpersistence <> 't' AND nspname NOT IN ('pg_catalog', 'information_schema')
) t) AS tables
