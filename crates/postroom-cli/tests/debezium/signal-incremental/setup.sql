CREATE TABLE signals (id varchar(42) PRIMARY KEY, type varchar(32) NOT NULL, data varchar(2048));
CREATE TABLE item (id integer PRIMARY KEY, name text NOT NULL);
CREATE TABLE tag (item integer, label text, PRIMARY KEY (item, label));
INSERT INTO item VALUES (3, 'cog'), (1, 'bolt'), (2, 'nut');
INSERT INTO tag VALUES (1, 'steel'), (1, 'm8');
-- In read-only mode, Debezium may hold a chunk until it has seen a later transaction. It may also
-- send one before the signal's own record, so the config filters those records out.
CREATE TABLE other (n integer PRIMARY KEY);
INSERT INTO other VALUES (0);
