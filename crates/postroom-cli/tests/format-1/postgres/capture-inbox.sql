-- The destination of postgres/capture-to-inbox.sql: the snapshot's claims, a rejected change, and one
-- that waits behind it.

INSERT INTO inbox (consumer, event_id, seq, received_at, processed_at, attempts)
OVERRIDING SYSTEM VALUE VALUES
('capture', '{{database}}.public.orders:b3f6ac6a-{{version 1}}', 1, '2020-01-01 12:00:00+00', '2020-01-01 12:00:00+00', 0),
('capture', '{{database}}.public.orders:b3f6ac6a-{{version 2}}', 2, '2020-01-01 12:00:00+00', '2020-01-01 12:00:00+00', 0);
SELECT setval(pg_get_serial_sequence('inbox', 'seq'), max(seq)) FROM inbox;

INSERT INTO postroom_parked (n, route, event_id, reason, topic, record_key, record_value, headers, key_hash, record_hash, parked_at)
OVERRIDING SYSTEM VALUE VALUES
(1, 'capture:capture', '4A17DD8-663C48CEF6216-16714-1', 'new row for relation "meals" violates check constraint "edible"', 'public.orders', '{"id":7}', '{"op":"insert","table":"public.orders","key":{"id":7},"before":null,"after":{"id":7,"dish":"burnt"},"position":"00000000/04A17DD8"}', '[["id","4A17DD8-663C48CEF6216-16714-1"],["type","insert"],["source","{{database}}.public.orders"]]', '3d5b43cd5be1dfb2a3a89f476a340cc9', '2fac09d66c6ed5c41ef3004c8e04d3f7/c514ffcbb45fb7a958b4452040d7feda', '2020-01-01 12:00:00+00'),
(2, 'capture:capture', '4A17E58-663C48CEF6A63-16714-1', NULL, 'public.orders', '{"id":7}', '{"op":"update","table":"public.orders","key":{"id":7},"before":null,"after":{"id":7,"dish":"saved"},"position":"00000000/04A17E58"}', '[["id","4A17E58-663C48CEF6A63-16714-1"],["type","update"],["source","{{database}}.public.orders"]]', '3d5b43cd5be1dfb2a3a89f476a340cc9', 'd30a72d42afc9e9bb87f136df51500a0/c514ffcbb45fb7a958b4452040d7feda', '2020-01-01 12:00:00+00');
SELECT setval(pg_get_serial_sequence('postroom_parked', 'n'), max(n)) FROM postroom_parked;

-- The application's own table. The constraint that rejected events has been dropped since.
CREATE TABLE meals (n serial PRIMARY KEY, event text, topic text, customer text, dish text);
INSERT INTO meals (event, topic, customer, dish) VALUES
('b3f6ac6a-{{version 1}}', 'public.orders', '{"id":1}', '{"op":"snapshot","table":"public.orders","key":{"id":1},"before":null,"after":{"id":1,"dish":"soup"},"position":"00000000/045B3048"}'),
('b3f6ac6a-{{version 2}}', 'public.orders', '{"id":2}', '{"op":"snapshot","table":"public.orders","key":{"id":2},"before":null,"after":{"id":2,"dish":"soup"},"position":"00000000/045B3048"}');
