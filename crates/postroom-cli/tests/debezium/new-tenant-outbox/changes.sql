CREATE SCHEMA t2;
CREATE TABLE t2.outbox (LIKE t1.outbox INCLUDING ALL);
BEGIN;
INSERT INTO t2.outbox VALUES (1, 'tenant', 't2', 'opened', '{}');
DELETE FROM t2.outbox;
COMMIT;
SELECT pg_sleep(3);
