CREATE TABLE java (id integer PRIMARY KEY, name text, big bigint, small smallint, flag boolean, ratio float8, part real, price numeric(6,2));
CREATE TABLE murmur (id integer PRIMARY KEY, name text, big bigint, small smallint, flag boolean, ratio float8, part real, price numeric(6,2));
ALTER TABLE java REPLICA IDENTITY FULL;
