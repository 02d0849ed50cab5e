CREATE TABLE moved (id integer PRIMARY KEY, name text, qty integer DEFAULT 5, price numeric(6,2));
CREATE TABLE nested (id integer PRIMARY KEY, name text DEFAULT 'none');
CREATE TABLE changed (id integer PRIMARY KEY, name text, qty integer, note text);
ALTER TABLE changed REPLICA IDENTITY FULL;
