CREATE TABLE casts (id integer PRIMARY KEY, big bigint, ratio float8, digits text, word text, flag boolean, price numeric(6,2), cost numeric(6,2), raw bytea, at timestamp, day date, qty integer DEFAULT 5, part real);
CREATE TABLE masks (id integer PRIMARY KEY, name text, qty integer, flag boolean, ratio float8, tags text[], at timestamp, card text, pin integer, note text DEFAULT 'none');
CREATE TABLE flat (id integer PRIMARY KEY, amount numeric, tags text[], name text DEFAULT 'none');
CREATE TABLE times (id bigint PRIMARY KEY, a timestamp, b timestamp, c bigint, d text, e timestamp, f date, g timestamptz, h timestamp);
