CREATE TABLE doc (id integer PRIMARY KEY, n integer, body text, meta jsonb, raw bytea, skipped text, note text);
ALTER TABLE doc ALTER body SET STORAGE EXTERNAL, ALTER meta SET STORAGE EXTERNAL, ALTER raw SET STORAGE EXTERNAL, ALTER skipped SET STORAGE EXTERNAL;
INSERT INTO doc VALUES (1, 1, repeat('b', 2100), to_jsonb(repeat('m', 2100)), repeat('r', 2100)::bytea, repeat('s', 2100), NULL);
