DECLARE
    main pg_publication;
    found_table record;
BEGIN
    SELECT * INTO STRICT main FROM pg_publication WHERE pubname = {publication};
    FOR found_table IN SELECT c.oid, c.oid::regclass::text AS name, relkind,
            EXISTS (SELECT FROM pg_publication_rel WHERE (prpubid, prrelid) = (main.oid, c.oid)) AS is_member,
            EXISTS (SELECT FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid
                    WHERE (pubname, prrelid) = ({inserts}, c.oid)) AS has_inserts,
            NOT (main.pubupdate OR main.pubdelete) OR EXISTS (
                SELECT FROM pg_index WHERE indrelid = c.oid AND indisvalid AND indimmediate AND CASE
                    WHEN relkind = 'p' OR relreplident = 'd' THEN indisprimary
                    WHEN relreplident = 'i' THEN indisreplident END
            ) OR relkind = 'r' AND relreplident = 'f' AND NOT EXISTS (
                SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated = 'v' AND NOT attisdropped
            ) AS has_identity
        FROM pg_class c
        WHERE c.oid IN (SELECT objid FROM pg_event_trigger_ddl_commands() WHERE classid = 'pg_class'::regclass)
        AND relkind IN ('r', 'p') AND relpersistence = 'p' AND relname NOT IN ({own_tables})
        AND EXISTS (
            WITH RECURSIVE lineage(oid) AS (SELECT c.oid UNION SELECT inhparent FROM lineage JOIN pg_inherits ON inhrelid = oid)
            SELECT FROM lineage JOIN pg_class a USING (oid) JOIN pg_namespace n ON n.oid = a.relnamespace
            WHERE (nspname || '.' || a.relname) COLLATE "default" ~* {pattern})
    LOOP
        BEGIN
            IF found_table.is_member AND NOT found_table.has_identity THEN
                EXECUTE format('ALTER PUBLICATION %I DROP TABLE ONLY %s', main.pubname, found_table.name);
            ELSIF NOT found_table.is_member AND (found_table.has_identity OR found_table.relkind = 'r' AND NOT found_table.has_inserts)
                AND pg_relation_size(found_table.oid) = 0
                AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhparent = found_table.oid)
                AND NOT EXISTS (SELECT FROM pg_publication_rel
                    WHERE prpubid = main.oid AND prrelid IN (SELECT pg_partition_ancestors(found_table.oid)))
            THEN
                IF found_table.has_inserts THEN
                    EXECUTE format('ALTER PUBLICATION %I DROP TABLE ONLY %s', {inserts}, found_table.name);
                END IF;
                EXECUTE format('ALTER PUBLICATION %I ADD TABLE ONLY %s', {inserts}, found_table.name);
                IF found_table.has_identity THEN
                    EXECUTE format('ALTER PUBLICATION %I ADD TABLE ONLY %s', main.pubname, found_table.name);
                END IF;
            END IF;
        EXCEPTION WHEN OTHERS THEN NULL;
        END;
    END LOOP;
EXCEPTION WHEN OTHERS THEN NULL;
END
