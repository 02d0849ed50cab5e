-- `--capture orders,items --snapshot items`, killed during that snapshot. Its role can't comment on
-- the publication.

CREATE TABLE orders (id integer PRIMARY KEY, dish text);
INSERT INTO orders VALUES (1, 'soup'), (2, 'soup');
CREATE TABLE items (id integer PRIMARY KEY, dish text);
INSERT INTO items VALUES (1, 'soup'), (2, 'soup');
ALTER ROLE {{role}} REPLICATION;
GRANT SELECT ON orders, items TO {{role}};

CREATE PUBLICATION postroom_capture FOR TABLE orders, items
WITH (publish = 'insert, update, delete, truncate', publish_via_partition_root = false);
SELECT pg_create_logical_replication_slot('postroom_{{database}}_capture', 'pgoutput');
SELECT pg_create_physical_replication_slot('postroom_snapshot_owed_{{slot_hash}}_{{oid items}}');

-- Committed after the relay had stopped.
INSERT INTO orders VALUES (3, 'rice');
DELETE FROM orders WHERE id = 1;
