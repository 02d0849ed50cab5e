CREATE TABLE outbox (id integer PRIMARY KEY, aggregatetype text, aggregateid text, payload text, at timestamp);
