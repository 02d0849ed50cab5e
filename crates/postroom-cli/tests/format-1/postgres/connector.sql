-- connector.json, with its snapshot delivered.

CREATE TABLE orders (id integer PRIMARY KEY, dish text);
INSERT INTO orders VALUES (1, 'soup'), (2, 'soup');

CREATE PUBLICATION dbz_publication FOR ALL TABLES
WITH (publish = 'insert, update, delete, truncate', publish_via_partition_root = false);
COMMENT ON PUBLICATION dbz_publication IS 'Created by postroom, which adds the tables that it captures.
postroom: slot {{database}} follows 51c24e1b03adfd56 {{oid orders}}';
SELECT pg_create_logical_replication_slot('{{database}}', 'pgoutput');

-- Committed after the relay had stopped.
INSERT INTO orders VALUES (3, 'rice');
DELETE FROM orders WHERE id = 1;
CREATE TABLE late (id integer PRIMARY KEY, dish text);
INSERT INTO late VALUES (1, 'soup');
