-- Route "outbox" polls, and has sent 1 to 4. Route "audit" tails and keeps rows: it has sent 1,
-- rejected 2, parked 3 behind it, and not read 4.

INSERT INTO outbox (seq, id, aggregate_type, aggregate_id, event_type, payload, created_at, published_at)
OVERRIDING SYSTEM VALUE VALUES
(1, '00000000-0000-4000-8000-000000000001', 'order', 'calm', 'order.paid', '{"total": 1}', '2020-01-01 12:00:00+00', '2020-01-01 12:00:00+00'),
(2, '00000000-0000-4000-8000-000000000002', 'order', 'rejected', 'order.paid', '{"total": "burnt"}', '2020-01-01 12:00:00+00', '2020-01-01 12:00:00+00'),
(3, '00000000-0000-4000-8000-000000000003', 'order', 'rejected', 'order.paid', '{"total": 3}', '2020-01-01 12:00:00+00', '2020-01-01 12:00:00+00');
SELECT setval(pg_get_serial_sequence('outbox', 'seq'), max(seq)) FROM outbox;

SELECT pg_create_logical_replication_slot('postroom_{{database}}_audit', 'pgoutput');

INSERT INTO postroom_routes (name, id, cluster, outbox, owns, mode, on_sent, destination, retention, delivered, slot, slot_phase, slot_position, published, started_at) VALUES
('audit', '1413ed211cae4e7d8f7264af51fc119f', '{{cluster}}', 'outbox', NULL, 'tail', 'keep', 'stdout', NULL, true, 'postroom_{{database}}_audit', 'stream', '{{position}}', '{{membership}}', '2020-01-01 12:00:00+00'),
('outbox', '9c8b20ceed67477a8c13885eee33a7f9', '{{cluster}}', 'outbox', 'outbox', 'poll', 'mark', 'stdout', 'off', true, NULL, NULL, NULL, NULL, '2020-01-01 12:00:00+00');

INSERT INTO postroom_leases (route, lane, epoch, expires_ms) VALUES
('audit', 0, 2, 0),
('outbox', 0, 3, 0);

INSERT INTO postroom_parked (n, route, event_id, reason, topic, record_key, record_value, headers, key_hash, record_hash, parked_at)
OVERRIDING SYSTEM VALUE VALUES
(1, 'audit', '00000000-0000-4000-8000-000000000002', 'the event "order.paid" (version 1) breaks its schema at $.total: the value is not of type "integer" (type)', 'outbox.event.order', 'rejected', '{"total": "burnt"}', '[["id","00000000-0000-4000-8000-000000000002"],["type","order.paid"],["source","shop.outbox"]]', '5e6caa85623fa07d8e004dc654d1e1fc', '77ab5fadba762c7810be25d48f65a2cc/2b04a967f4ae88a3fa60cc3b19513e10', '2020-01-01 12:00:00+00'),
(2, 'audit', '00000000-0000-4000-8000-000000000003', NULL, 'outbox.event.order', 'rejected', '{"total": 3}', '[["id","00000000-0000-4000-8000-000000000003"],["type","order.paid"],["source","shop.outbox"]]', '5e6caa85623fa07d8e004dc654d1e1fc', '3c6e7e3d73d9b821660facb258223a09/2b04a967f4ae88a3fa60cc3b19513e10', '2020-01-01 12:00:00+00');
SELECT setval(pg_get_serial_sequence('postroom_parked', 'n'), max(n)) FROM postroom_parked;

INSERT INTO outbox (seq, id, aggregate_type, aggregate_id, event_type, payload, created_at)
OVERRIDING SYSTEM VALUE VALUES
(4, '00000000-0000-4000-8000-000000000004', 'order', 'calm', 'order.paid', '{"total": 4}', '2020-01-01 12:00:00+00');
SELECT setval(pg_get_serial_sequence('outbox', 'seq'), max(seq)) FROM outbox;
-- Marked afterwards, because a tailing route passes over a row that is inserted as sent.
UPDATE outbox SET published_at = '2020-01-01 12:00:00+00' WHERE seq = 4;

-- Committed after the relay had stopped.
INSERT INTO outbox (id, aggregate_type, aggregate_id, event_type, payload) VALUES
('00000000-0000-4000-8000-000000000005', 'order', 'calm', 'order.paid', '{"total": 5}');
