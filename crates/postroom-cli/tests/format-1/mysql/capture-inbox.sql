-- The destination of postgres/capture-to-inbox.sql: the snapshot's claims, a rejected change, and one
-- that waits behind it.

INSERT INTO inbox (consumer, event_id, seq, received_at, processed_at, attempts) VALUES
('capture', '{{database}}.public.orders:b3f6ac6a-{{version 1}}', 1, '2020-01-01 12:00:00.000000', '2020-01-01 12:00:00.000000', 0),
('capture', '{{database}}.public.orders:b3f6ac6a-{{version 2}}', 2, '2020-01-01 12:00:00.000000', '2020-01-01 12:00:00.000000', 0);

INSERT INTO postroom_parked (n, route, event_id, reason, topic, record_key, record_value, headers, key_hash, record_hash, parked_at) VALUES
(1, 'capture:capture', '5279508-663C48D0C05F9-16878-1', 'CONSTRAINT `edible` failed for `kitchen`.`meals`', 'public.orders', '{"id":7}', '{"op":"insert","table":"public.orders","key":{"id":7},"before":null,"after":{"id":7,"dish":"burnt"},"position":"00000000/05279508"}', '[["id","5279508-663C48D0C05F9-16878-1"],["type","insert"],["source","{{database}}.public.orders"]]', '3d5b43cd5be1dfb2a3a89f476a340cc9', 'c1aa1b2d719d342da9b1f3a302c7d5c0/c514ffcbb45fb7a958b4452040d7feda', '2020-01-01 12:00:00.000000'),
(2, 'capture:capture', '5279588-663C48D0C0FCA-16878-1', NULL, 'public.orders', '{"id":7}', '{"op":"update","table":"public.orders","key":{"id":7},"before":null,"after":{"id":7,"dish":"saved"},"position":"00000000/05279588"}', '[["id","5279588-663C48D0C0FCA-16878-1"],["type","update"],["source","{{database}}.public.orders"]]', '3d5b43cd5be1dfb2a3a89f476a340cc9', 'de5fd85a51ba757d69d61e44d815e59c/c514ffcbb45fb7a958b4452040d7feda', '2020-01-01 12:00:00.000000');

-- The application's own table. The constraint that rejected events has been dropped since.
CREATE TABLE meals (n serial PRIMARY KEY, event text, topic text, customer text, dish text);
INSERT INTO meals (event, topic, customer, dish) VALUES
('b3f6ac6a-{{version 1}}', 'public.orders', '{"id":1}', '{"op":"snapshot","table":"public.orders","key":{"id":1},"before":null,"after":{"id":1,"dish":"soup"},"position":"00000000/04E4CED0"}'),
('b3f6ac6a-{{version 2}}', 'public.orders', '{"id":2}', '{"op":"snapshot","table":"public.orders","key":{"id":2},"before":null,"after":{"id":2,"dish":"soup"},"position":"00000000/04E4CED0"}');
