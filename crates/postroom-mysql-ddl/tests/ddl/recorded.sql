-- mariadb-compressed
mariadb: CREATE TABLE notes (id int PRIMARY KEY, body text)
mariadb: DROP TABLE notes

-- mariadb-ddl-stopped
mariadb: CREATE TABLE lamps (id int PRIMARY KEY, name varchar(40) NOT NULL, watts int)
mariadb: ALTER TABLE lamps ADD COLUMN room varchar(20) NOT NULL DEFAULT 'hall' AFTER id
mariadb: ALTER TABLE lamps CHANGE watts lumens int unsigned
mariadb: ALTER TABLE lamps DROP COLUMN name
mariadb: DROP TABLE lamps

-- mariadb-default, mariadb-xa
mariadb: CREATE TABLE lamps (id int PRIMARY KEY, name varchar(40) NOT NULL, watts int)
mariadb: DROP TABLE lamps

-- mariadb-inet
mariadb: CREATE TABLE t (
  id int PRIMARY KEY,
  ip6 inet6, ip4 inet4
)
mariadb: DROP TABLE t

-- mariadb-long-unique
mariadb: CREATE TABLE links (id int PRIMARY KEY, url text, UNIQUE (url))
mariadb: DROP TABLE links

-- mariadb-rollback
mariadb: CREATE TABLE lamps (id int PRIMARY KEY, name varchar(40) NOT NULL, watts int)
mariadb: CREATE TEMPORARY TABLE scratch (n int)
mariadb: CREATE TEMPORARY TABLE scratch2 (n int)
mariadb: DROP TABLE lamps

-- mariadb-sequence
mariadb: CREATE TABLE lamps (id int PRIMARY KEY, name varchar(40) NOT NULL, watts int)
mariadb: CREATE SEQUENCE ticket START WITH 10
mariadb: DROP TABLE ticket, lamps

-- mariadb-types
mariadb: CREATE TABLE t (
  id int PRIMARY KEY,
  j json, u uuid, b boolean, bu bigint unsigned, d decimal(10,2), f float, y year, bt bit(12), e enum('a','b'),
  dt datetime(6), ts timestamp(3) NULL, tm time(3), l1 varchar(10) CHARACTER SET latin1, bn binary(4), p point
)
mariadb: DROP TABLE t

-- mariadb-versioned
mariadb: CREATE TABLE prices (id int PRIMARY KEY, cents int) WITH SYSTEM VERSIONING
mariadb: DROP TABLE prices

-- mysql-binary
CREATE TABLE t (
  id int PRIMARY KEY,
  b binary(4), vb varbinary(8), tb tinyblob, bl blob, lb longblob
)
DROP TABLE t

-- mysql-bool, mysql-bool-converter
CREATE TABLE early (id int PRIMARY KEY, b boolean, t1 tinyint(1), u1 tinyint(1) unsigned, t4 tinyint)
CREATE TABLE late (id int PRIMARY KEY, b boolean, t1 tinyint(1), u1 tinyint(1) unsigned, t4 tinyint)
DROP TABLE late, early

-- mysql-charsets
CREATE TABLE t (
  id int PRIMARY KEY,
  plain varchar(20), c char(6), u4 varchar(20) CHARACTER SET utf8mb4, u3 varchar(20) CHARACTER SET utf8mb3,
  ub varchar(20) COLLATE utf8mb4_bin, tx text, cyr varchar(20) CHARACTER SET cp1251, zh varchar(20) CHARACTER SET gbk,
  ja varchar(20) CHARACTER SET sjis, u16 varchar(20) CHARACTER SET utf16, u2 varchar(20) CHARACTER SET ucs2,
  u32 varchar(20) CHARACTER SET utf32, wide char(100) CHARACTER SET utf8mb4
) DEFAULT CHARSET=latin1
DROP TABLE t

-- mysql-compressed
CREATE TABLE notes (id int PRIMARY KEY, body text, at datetime(3))
DROP TABLE notes

-- mysql-ddl
CREATE TABLE lamps (id int PRIMARY KEY, name varchar(40) NOT NULL, watts int)
ALTER TABLE lamps ADD COLUMN room varchar(20) NOT NULL DEFAULT 'hall' AFTER id
ALTER TABLE lamps CHANGE watts lumens int unsigned
ALTER TABLE lamps DROP COLUMN name
ALTER TABLE lamps MODIFY lumens bigint FIRST, DROP PRIMARY KEY, ADD PRIMARY KEY (room, id)
RENAME TABLE lamps TO lights
CREATE TABLE twin LIKE lights
CREATE TABLE copied AS SELECT id, room FROM twin
DROP TABLE copied, twin, lights

-- mysql-ddl-stopped
CREATE TABLE lamps (id int PRIMARY KEY, name varchar(40) NOT NULL, watts int)
ALTER TABLE lamps ADD COLUMN room varchar(20) NOT NULL DEFAULT 'hall' AFTER id
ALTER TABLE lamps CHANGE watts lumens int unsigned
ALTER TABLE lamps DROP COLUMN name
DROP TABLE lamps

-- mysql-decimal
CREATE TABLE t (
  id int PRIMARY KEY,
  d decimal(10,2), d0 decimal, wide decimal(65,30), du decimal(5,1) unsigned, f float, f2 float(7,3), f30 float(30), db double, r real
)
DROP TABLE t

-- mysql-default, mysql-gtid, mysql-include-query, mysql-purged, mysql-row-image-minimal, mysql-xa
CREATE TABLE lamps (id int PRIMARY KEY, name varchar(40) NOT NULL, watts int)
DROP TABLE lamps

-- mysql-defaults
CREATE TABLE t (
  id int PRIMARY KEY,
  i int DEFAULT 7, u int unsigned DEFAULT 4000000000, s varchar(10) DEFAULT 'it''s', d decimal(6,2) DEFAULT 1.5, f double DEFAULT 2,
  b boolean DEFAULT true, bt bit(4) DEFAULT b'101', e enum('x','y') DEFAULT 'y', y year DEFAULT 2020, day date DEFAULT '2020-01-02',
  tm time DEFAULT '01:02:03', dt datetime DEFAULT CURRENT_TIMESTAMP, ts timestamp(3) NULL DEFAULT CURRENT_TIMESTAMP(3) ON UPDATE CURRENT_TIMESTAMP(3),
  vb varbinary(4) DEFAULT 'ab', ex int DEFAULT (1 + 2), rex varchar(10) NOT NULL DEFAULT (upper('q')), j json DEFAULT (JSON_ARRAY())
)
DROP TABLE t

-- mysql-enum-set
SET sql_mode = ''
CREATE TABLE t (
  id int PRIMARY KEY,
  e enum('small','a,b','it''s','größe',''), s set('red','green','blue'), re enum('on','off') NOT NULL
)
DROP TABLE t

-- mysql-geometry
mysql: CREATE TABLE t (
  id int PRIMARY KEY,
  p point, ps point SRID 4326, g geometry, l linestring, gc geometrycollection
)
mysql: DROP TABLE t

-- mysql-hidden-columns
mysql: CREATE TABLE calc (id int PRIMARY KEY, n int, v int AS (n + 1) VIRTUAL, s int AS (n * 2) STORED, hid int INVISIBLE DEFAULT 9)
mysql: CREATE TABLE indexed (id int PRIMARY KEY, name varchar(10), KEY ((lower(name))))
mysql: SET sql_generate_invisible_primary_key = ON
mysql: CREATE TABLE auto_key (n int)
mysql: SET sql_generate_invisible_primary_key = OFF
mysql: DROP TABLE auto_key, indexed, calc

-- mysql-int
CREATE TABLE t (
  id int PRIMARY KEY,
  ti tinyint, tu tinyint unsigned, si smallint, su smallint unsigned, mi mediumint, mu mediumint unsigned,
  i int, iu int unsigned, z int(5) zerofill, bi bigint, bu bigint unsigned
)
DROP TABLE t

-- mysql-json, mysql-json-doubles
CREATE TABLE t (
  id int PRIMARY KEY,
  j json
)
DROP TABLE t

-- mysql-outbox, mysql-outbox-expand
CREATE TABLE outbox (
  id char(36) PRIMARY KEY,
  aggregatetype varchar(255) NOT NULL,
  aggregateid varchar(255) NOT NULL,
  type varchar(255) NOT NULL,
  payload json
)
DROP TABLE outbox

-- mysql-outbox-blackhole
mysql: CREATE TABLE outbox (
  id char(36) NOT NULL,
  aggregatetype varchar(255) NOT NULL,
  aggregateid varchar(255) NOT NULL,
  type varchar(255) NOT NULL,
  payload json
) ENGINE=BLACKHOLE
mysql: DROP TABLE outbox

-- mysql-partial-json
CREATE TABLE docs (id int PRIMARY KEY, n int, j json)
DROP TABLE docs

-- mysql-schema-changes
CREATE TABLE lamps (id int PRIMARY KEY, name varchar(40) NOT NULL, watts int)
CREATE TABLE unseen (id int PRIMARY KEY)
ALTER TABLE lamps ADD COLUMN tone enum('warm','cold') NOT NULL DEFAULT 'warm' COMMENT 'of the light', ADD price decimal(8,2) unsigned
CREATE INDEX by_name ON lamps (name)
ALTER TABLE unseen ADD COLUMN n int
create table lamps_2 (id serial, at datetime(3), note text character set latin1)
RENAME TABLE lamps_2 TO lamps_3
TRUNCATE lamps_3
DROP TABLE lamps_3
DROP TABLE unseen, lamps

-- mysql-table-swap, mysql-table-swap-captured-ddl-only
CREATE TABLE lamps (id int PRIMARY KEY, name varchar(40) NOT NULL, watts int)
CREATE TABLE _lamps_new LIKE lamps
ALTER TABLE _lamps_new ADD COLUMN room varchar(20) DEFAULT 'hall' AFTER id
RENAME TABLE lamps TO _lamps_old, _lamps_new TO lamps
DROP TABLE _lamps_old
DROP TABLE lamps

-- mysql-temporal
CREATE TABLE t (
  id int PRIMARY KEY,
  d date, t0 time, t3 time(3), t6 time(6), dt0 datetime, dt3 datetime(3), dt4 datetime(4), dt6 datetime(6),
  ts0 timestamp NULL, ts3 timestamp(3) NULL, ts6 timestamp(6) NULL
)
DROP TABLE t

-- mysql-temporal-zero
SET sql_mode = ''
CREATE TABLE t (
  id int PRIMARY KEY,
  d date, dt datetime, ts timestamp NULL, rd date NOT NULL, rdt datetime NOT NULL, rts timestamp NOT NULL,
  zdt datetime NOT NULL DEFAULT '0000-00-00 00:00:00'
)
DROP TABLE t

-- mysql-temporal-zone
CREATE TABLE t (
  id int PRIMARY KEY,
  dt datetime, ts timestamp NULL, d date, t time, dflt timestamp NULL DEFAULT '2020-01-01 00:00:00'
)
DROP TABLE t

-- mysql-transaction-metadata
CREATE TABLE lamps (id int PRIMARY KEY, name varchar(40) NOT NULL, watts int)
CREATE TABLE shades (id int PRIMARY KEY)
CREATE TABLE unseen (id int PRIMARY KEY)
DROP TABLE unseen, shades, lamps

-- mysql-truncate
CREATE TABLE lamps (id int PRIMARY KEY, name varchar(40) NOT NULL, watts int)
CREATE TABLE parts (id int PRIMARY KEY) PARTITION BY RANGE (id) (PARTITION lo VALUES LESS THAN (10), PARTITION hi VALUES LESS THAN MAXVALUE)
TRUNCATE lamps
ALTER TABLE parts TRUNCATE PARTITION hi
ALTER TABLE parts DROP PARTITION lo
DROP TABLE parts, lamps

-- mysql-unlogged
CREATE TABLE lamps (id int PRIMARY KEY, name varchar(40) NOT NULL, watts int)
CREATE TABLE bulbs (id int PRIMARY KEY, lamp int, FOREIGN KEY (lamp) REFERENCES lamps (id) ON DELETE CASCADE)
CREATE TABLE audit (lamp int PRIMARY KEY)
CREATE TRIGGER noted AFTER DELETE ON lamps FOR EACH ROW INSERT INTO audit VALUES (OLD.id)
DROP TABLE audit, bulbs, lamps

-- mysql-year-bit
CREATE TABLE t (
  id int PRIMARY KEY,
  y year, b1 bit(1), b5 bit(5), b12 bit(12), b64 bit(64)
)
DROP TABLE t
