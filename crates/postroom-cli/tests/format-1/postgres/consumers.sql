-- Two groups have read the first 6 records of kafka/orders.json. "kitchen-postgres" applies a statement:
-- it has rejected 2, parked 3 behind it, and dropped 6. "archive-postgres" stores events: a worker has
-- finished 1 and failed 2.

INSERT INTO inbox (consumer, event_id, seq, topic, key, event_type, payload, headers, received_at, processed_at, attempts, retry_at, last_error)
OVERRIDING SYSTEM VALUE VALUES
('kitchen-postgres', '00000000-0000-4000-8000-000000000001', 1, NULL, NULL, NULL, NULL, NULL, '2020-01-01 12:00:00+00', '2020-01-01 12:00:00+00', 0, NULL, NULL),
('kitchen-postgres', 'format1.orders:18', 3, NULL, NULL, NULL, NULL, NULL, '2020-01-01 12:00:00+00', '2020-01-01 12:00:00+00', 0, NULL, NULL),
('kitchen-postgres', 'shop.outbox:17', 4, NULL, NULL, NULL, NULL, NULL, '2020-01-01 12:00:00+00', '2020-01-01 12:00:00+00', 0, NULL, NULL),
('archive-postgres', '00000000-0000-4000-8000-000000000001', 8, 'format1.orders', 'calm', 'order.paid', '{"total": 1}', '{"id": "00000000-0000-4000-8000-000000000001", "type": "order.paid"}', '2020-01-01 12:00:00+00', '2020-01-01 12:00:00+00', 0, NULL, NULL),
('archive-postgres', '00000000-0000-4000-8000-000000000002', 9, 'format1.orders', 'rejected', 'order.paid', '{"total": "burnt"}', '{"id": "00000000-0000-4000-8000-000000000002", "type": "order.paid"}', '2020-01-01 12:00:00+00', NULL, 1, '2020-01-01 12:00:00+00', 'burnt'),
('archive-postgres', '00000000-0000-4000-8000-000000000003', 10, 'format1.orders', 'rejected', 'order.paid', '{"total": 3}', '{"id": "00000000-0000-4000-8000-000000000003", "type": "order.paid"}', '2020-01-01 12:00:00+00', NULL, 0, NULL, NULL),
('archive-postgres', 'shop.outbox:17', 11, 'format1.orders', 'calm', 'order.paid', '{"total": 17}', '{"id": "17", "type": "order.paid", "source": "shop.outbox"}', '2020-01-01 12:00:00+00', NULL, 0, NULL, NULL),
('archive-postgres', 'format1.orders:18', 12, 'format1.orders', 'calm', 'order.paid', '{"total": 18}', '{"id": "18", "type": "order.paid"}', '2020-01-01 12:00:00+00', NULL, 0, NULL, NULL),
('archive-postgres', '00000000-0000-4000-8000-000000000006', 13, 'format1.orders', 'dropped', 'order.paid', '{"total": "burnt"}', '{"id": "00000000-0000-4000-8000-000000000006", "type": "order.paid"}', '2020-01-01 12:00:00+00', NULL, 0, NULL, NULL);
SELECT setval(pg_get_serial_sequence('inbox', 'seq'), max(seq)) FROM inbox;

INSERT INTO postroom_parked (n, route, event_id, reason, topic, record_key, record_value, headers, key_hash, record_hash, parked_at)
OVERRIDING SYSTEM VALUE VALUES
(1, 'kafka:kitchen-postgres', '00000000-0000-4000-8000-000000000002', 'new row for relation "meals" violates check constraint "edible"', 'format1.orders', 'rejected', '{"total": "burnt"}', '[["id","00000000-0000-4000-8000-000000000002"],["type","order.paid"]]', '531e6d3fb1a52df12a0b86197845f768', 'd29e656e63000f4c5873fa22a8e16d20/b2b5fcea1fb891ad05e2c64d86454d70', '2020-01-01 12:00:00+00'),
(2, 'kafka:kitchen-postgres', '00000000-0000-4000-8000-000000000003', NULL, 'format1.orders', 'rejected', '{"total": 3}', '[["id","00000000-0000-4000-8000-000000000003"],["type","order.paid"]]', '531e6d3fb1a52df12a0b86197845f768', '33a5583a812e41c799bd0a88fbc6b8f7/b2b5fcea1fb891ad05e2c64d86454d70', '2020-01-01 12:00:00+00');
SELECT setval(pg_get_serial_sequence('postroom_parked', 'n'), max(n)) FROM postroom_parked;

INSERT INTO postroom_dropped (n, route, event_id, dropped_at)
OVERRIDING SYSTEM VALUE VALUES
(1, 'kafka:kitchen-postgres', '00000000-0000-4000-8000-000000000006', '2020-01-01 12:00:00+00');
SELECT setval(pg_get_serial_sequence('postroom_dropped', 'n'), max(n)) FROM postroom_dropped;

-- The application's own table. The constraint that rejected events has been dropped since.
CREATE TABLE meals (n serial PRIMARY KEY, event text, topic text, customer text, dish text);
INSERT INTO meals (event, topic, customer, dish) VALUES
('00000000-0000-4000-8000-000000000001', 'format1.orders', 'calm', '{"total": 1}'),
('17', 'format1.orders', 'calm', '{"total": 17}'),
('18', 'format1.orders', 'calm', '{"total": 18}');
