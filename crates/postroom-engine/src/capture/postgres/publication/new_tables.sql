DECLARE
    main pg_publication;
    found_table record;
BEGIN
    SELECT * INTO STRICT main FROM pg_publication WHERE pubname = {publication};
    FOR found_table IN SELECT c.oid, c.oid::regclass::text AS name, relkind,
            EXISTS (SELECT FROM pg_publication_rel WHERE (prpubid, prrelid) = (main.oid, c.oid)) AS is_member,
            EXISTS (SELECT FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid
                    WHERE (pubname, prrelid) = ({inserts}, c.oid)) AS has_inserts,
            NOT (main.pubupdate OR main.pubdelete) OR NOT EXISTS (
                WITH RECURSIVE family(oid) AS (
                    SELECT c.oid UNION SELECT inhrelid FROM family JOIN pg_inherits ON inhparent = oid WHERE c.relkind = 'p')
                SELECT FROM family JOIN pg_class f USING (oid) WHERE f.relkind <> 'f' AND NOT (EXISTS (
                    SELECT FROM pg_index WHERE indrelid = f.oid AND indisvalid AND indimmediate AND CASE
                        WHEN f.relkind = 'p' OR f.relreplident = 'd' THEN indisprimary
                        WHEN f.relreplident = 'i' THEN indisreplident END
                ) OR f.relkind = 'r' AND f.relreplident = 'f' AND NOT EXISTS (
                    SELECT FROM pg_attribute WHERE attrelid = f.oid AND attgenerated = 'v' AND NOT attisdropped))
            ) AS has_identity
        FROM pg_class c
        WHERE c.oid IN (
            WITH RECURSIVE touched(oid) AS (
                SELECT objid FROM pg_event_trigger_ddl_commands() WHERE classid = 'pg_class'::regclass
                UNION SELECT inhparent FROM touched JOIN pg_inherits ON inhrelid = touched.oid
                    JOIN pg_class p ON p.oid = inhparent WHERE p.relkind = 'p')
            SELECT oid FROM touched
            UNION ALL SELECT prrelid FROM pg_publication_rel WHERE prpubid = main.oid AND tg_tag = 'DROP INDEX')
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
