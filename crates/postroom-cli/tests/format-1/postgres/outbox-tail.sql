-- Sent: 1 and 7. Rejected: 2, and 3 waits behind it. Parked by reference: 4, and 5 waits behind it.
-- Dropped: 6. Rejected, with a retry that no relay has carried out yet: 8.

INSERT INTO outbox (seq, id, aggregate_type, aggregate_id, event_type, payload, created_at, published_at)
OVERRIDING SYSTEM VALUE VALUES
(1, '00000000-0000-4000-8000-000000000001', 'order', 'calm', 'order.paid', '{"total": 1}', '2020-01-01 12:00:00+00', '2020-01-01 12:00:00+00'),
(2, '00000000-0000-4000-8000-000000000002', 'order', 'rejected', 'order.paid', '{"total": "burnt"}', '2020-01-01 12:00:00+00', '2020-01-01 12:00:00+00'),
(3, '00000000-0000-4000-8000-000000000003', 'order', 'rejected', 'order.paid', '{"total": 3}', '2020-01-01 12:00:00+00', '2020-01-01 12:00:00+00'),
(4, '00000000-0000-4000-8000-000000000004', 'order', 'large', 'order.paid', '{"note": "{{filler}}"}', '2020-01-01 12:00:00+00', NULL),
(5, '00000000-0000-4000-8000-000000000005', 'order', 'large', 'order.paid', '{"total": 5}', '2020-01-01 12:00:00+00', '2020-01-01 12:00:00+00'),
(6, '00000000-0000-4000-8000-000000000006', 'order', 'dropped', 'order.paid', '{"total": "burnt"}', '2020-01-01 12:00:00+00', '2020-01-01 12:00:00+00'),
(7, '00000000-0000-4000-8000-000000000007', 'order', 'dropped', 'order.paid', '{"total": 7}', '2020-01-01 12:00:00+00', '2020-01-01 12:00:00+00'),
(8, '00000000-0000-4000-8000-000000000008', 'order', 'retried', 'order.paid', '{"total": "burnt"}', '2020-01-01 12:00:00+00', '2020-01-01 12:00:00+00');
SELECT setval(pg_get_serial_sequence('outbox', 'seq'), max(seq)) FROM outbox;

SELECT pg_create_logical_replication_slot('postroom_{{database}}_outbox', 'pgoutput');

INSERT INTO postroom_routes (name, id, cluster, outbox, owns, mode, on_sent, destination, retention, delivered, slot, slot_phase, slot_position, published, started_at) VALUES
('outbox', '68cd7a233f734061b965d5bfa98206b8', '{{cluster}}', 'outbox', 'outbox', 'tail', 'mark', 'stdout', 'off', true, 'postroom_{{database}}_outbox', 'stream', '{{position}}', '{{membership}}', '2020-01-01 12:00:00+00');

INSERT INTO postroom_leases (route, lane, epoch, expires_ms) VALUES
('outbox', 0, 3, 0);

INSERT INTO postroom_parked (n, route, event_id, reason, topic, record_key, record_value, headers, outbox_row, key_hash, record_hash, parked_at)
OVERRIDING SYSTEM VALUE VALUES
(1, 'outbox', '00000000-0000-4000-8000-000000000002', 'the event "order.paid" (version 1) breaks its schema at $.total: the value is not of type "integer" (type)', 'outbox.event.order', 'rejected', '{"total": "burnt"}', '[["id","00000000-0000-4000-8000-000000000002"],["type","order.paid"],["source","shop.outbox"]]', NULL, '5e6caa85623fa07d8e004dc654d1e1fc', '77ab5fadba762c7810be25d48f65a2cc/51c9b66bbe8fef62de1aee3ba2f34e71', '2020-01-01 12:00:00+00'),
(2, 'outbox', '00000000-0000-4000-8000-000000000003', NULL, 'outbox.event.order', 'rejected', '{"total": 3}', '[["id","00000000-0000-4000-8000-000000000003"],["type","order.paid"],["source","shop.outbox"]]', NULL, '5e6caa85623fa07d8e004dc654d1e1fc', '3c6e7e3d73d9b821660facb258223a09/51c9b66bbe8fef62de1aee3ba2f34e71', '2020-01-01 12:00:00+00'),
(3, 'outbox', '00000000-0000-4000-8000-000000000004', 'its payload is too large: --max-event-size is 1.0 KiB', 'outbox.event.order', 'large', NULL, '[["id","00000000-0000-4000-8000-000000000004"],["type","order.paid"],["source","shop.outbox"]]', '4', '0bda283319877f6a75f2215486c97296', '8feb9fc1892d600d8199902374e47132/51c9b66bbe8fef62de1aee3ba2f34e71', '2020-01-01 12:00:00+00'),
(4, 'outbox', '00000000-0000-4000-8000-000000000005', NULL, 'outbox.event.order', 'large', '{"total": 5}', '[["id","00000000-0000-4000-8000-000000000005"],["type","order.paid"],["source","shop.outbox"]]', NULL, '0bda283319877f6a75f2215486c97296', '08ed3f37d014a89e83e7f4bb93dac537/51c9b66bbe8fef62de1aee3ba2f34e71', '2020-01-01 12:00:00+00'),
(7, 'outbox', '00000000-0000-4000-8000-000000000008', NULL, 'outbox.event.order', 'retried', '{"total": "burnt"}', '[["id","00000000-0000-4000-8000-000000000008"],["type","order.paid"],["source","shop.outbox"]]', NULL, 'e7f2d1e376a3211cd68cf33f1099bc9c', '777199c457ab8bba80e014e5175a4271/51c9b66bbe8fef62de1aee3ba2f34e71', '2020-01-01 12:00:00+00');
SELECT setval(pg_get_serial_sequence('postroom_parked', 'n'), max(n)) FROM postroom_parked;

INSERT INTO postroom_dropped (n, route, event_id, dropped_at)
OVERRIDING SYSTEM VALUE VALUES
(1, 'outbox', '00000000-0000-4000-8000-000000000006', '2020-01-01 12:00:00+00');
SELECT setval(pg_get_serial_sequence('postroom_dropped', 'n'), max(n)) FROM postroom_dropped;

-- Committed after the relay had stopped.
INSERT INTO outbox (id, aggregate_type, aggregate_id, event_type, payload) VALUES
('00000000-0000-4000-8000-000000000009', 'order', 'calm', 'order.paid', '{"total": 9}'),
('00000000-0000-4000-8000-000000000010', 'order', 'rejected', 'order.paid', '{"total": 10}');
