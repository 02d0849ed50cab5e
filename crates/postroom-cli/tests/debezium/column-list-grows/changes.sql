ALTER TABLE t ADD c integer;
ALTER PUBLICATION dbz_publication SET TABLE t (id, a, c);
SELECT pg_sleep(3);
