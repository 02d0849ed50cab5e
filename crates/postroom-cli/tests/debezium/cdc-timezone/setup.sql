CREATE TABLE berlin (id integer PRIMARY KEY, at timestamptz, micro timestamp, milli timestamp(3), day date, clock timetz);
CREATE TABLE listed (id integer PRIMARY KEY, at timestamptz, micro timestamp, milli timestamp(3), day date, clock timetz);
CREATE TABLE spared (id integer PRIMARY KEY, at timestamptz, micro timestamp, milli timestamp(3), day date, clock timetz);
CREATE TABLE utc (id integer PRIMARY KEY, at timestamptz, micro timestamp, milli timestamp(3), day date, clock timetz);
ALTER TABLE listed REPLICA IDENTITY FULL;
