-- The destination of postgres/capture-to-inbox.sql: the snapshot's claims, a rejected change, and one
-- that waits behind it.

INSERT INTO inbox (consumer, event_id, seq, received_at, processed_at, attempts) VALUES
('capture', '{{database}}.public.orders:b3f6ac6a-{{version 1}}', 1, '2020-01-01T12:00:00.000Z', '2020-01-01T12:00:00.000Z', 0),
('capture', '{{database}}.public.orders:b3f6ac6a-{{version 2}}', 2, '2020-01-01T12:00:00.000Z', '2020-01-01T12:00:00.000Z', 0);

INSERT INTO postroom_parked (n, route, event_id, reason, topic, record_key, record_value, headers, key_hash, record_hash, parked_at) VALUES
(1, 'capture:capture', '56DFF20-663C48D2565CF-16958-1', 'CHECK constraint failed: edible', 'public.orders', CAST('{"id":7}' AS blob), CAST('{"op":"insert","table":"public.orders","key":{"id":7},"before":null,"after":{"id":7,"dish":"burnt"},"position":"00000000/056DFF20"}' AS blob), '[["id","56DFF20-663C48D2565CF-16958-1"],["type","insert"],["source","{{database}}.public.orders"]]', '3d5b43cd5be1dfb2a3a89f476a340cc9', 'e7f7bae5cf92a1cbda147782f457fa08/c514ffcbb45fb7a958b4452040d7feda', '2020-01-01T12:00:00.000Z'),
(2, 'capture:capture', '56DFFA0-663C48D256A6F-16958-1', NULL, 'public.orders', CAST('{"id":7}' AS blob), CAST('{"op":"update","table":"public.orders","key":{"id":7},"before":null,"after":{"id":7,"dish":"saved"},"position":"00000000/056DFFA0"}' AS blob), '[["id","56DFFA0-663C48D256A6F-16958-1"],["type","update"],["source","{{database}}.public.orders"]]', '3d5b43cd5be1dfb2a3a89f476a340cc9', '9d1ce29a21258141b35a991805273b37/c514ffcbb45fb7a958b4452040d7feda', '2020-01-01T12:00:00.000Z');

-- The application's own table. The constraint that rejected events has been dropped since.
CREATE TABLE meals (n integer PRIMARY KEY, event text, topic text, customer text, dish text);
INSERT INTO meals (event, topic, customer, dish) VALUES
('b3f6ac6a-{{version 1}}', 'public.orders', '{"id":1}', '{"op":"snapshot","table":"public.orders","key":{"id":1},"before":null,"after":{"id":1,"dish":"soup"},"position":"00000000/056DF928"}'),
('b3f6ac6a-{{version 2}}', 'public.orders', '{"id":2}', '{"op":"snapshot","table":"public.orders","key":{"id":2},"before":null,"after":{"id":2,"dish":"soup"},"position":"00000000/056DF928"}');
