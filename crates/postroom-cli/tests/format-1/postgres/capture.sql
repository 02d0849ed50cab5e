-- `--capture orders`, with its snapshot delivered.

CREATE TABLE orders (id integer PRIMARY KEY, dish text);
INSERT INTO orders VALUES (1, 'soup'), (2, 'soup');

CREATE PUBLICATION postroom_capture FOR TABLE orders
WITH (publish = 'insert, update, delete, truncate', publish_via_partition_root = true);
COMMENT ON PUBLICATION postroom_capture IS 'Created by postroom, which adds the tables that it captures.
postroom: slot postroom_{{database}}_capture follows - {{entry orders}}';
SELECT pg_create_logical_replication_slot('postroom_{{database}}_capture', 'pgoutput');

-- Committed after the relay had stopped.
INSERT INTO orders VALUES (3, 'rice');
DELETE FROM orders WHERE id = 1;
