-- Kafka has 1 to 4. The relay ended before it had marked 3 and 4.

INSERT INTO outbox (seq, id, aggregate_type, aggregate_id, event_type, payload, created_at, published_at)
OVERRIDING SYSTEM VALUE VALUES
(1, '00000000-0000-4000-8000-000000000001', 'format1-postgres-poll', 'a', 'order.paid', '{"total": 1}', '2020-01-01 12:00:00+00', '2020-01-01 12:00:00+00'),
(2, '00000000-0000-4000-8000-000000000002', 'format1-postgres-poll', 'b', 'order.paid', '{"total": 2}', '2020-01-01 12:00:00+00', '2020-01-01 12:00:00+00');
SELECT setval(pg_get_serial_sequence('outbox', 'seq'), max(seq)) FROM outbox;

INSERT INTO postroom_routes (name, id, cluster, outbox, owns, mode, on_sent, destination, retention, delivered, started_at) VALUES
('outbox', '101832e9de6649bba05de1ff77a66d10', '{{cluster}}', 'outbox', 'outbox', 'poll', 'mark', '{{kafka}}', 'off', true, '2020-01-01 12:00:00+00');

INSERT INTO postroom_leases (route, lane, epoch, expires_ms, problem) VALUES
('outbox', 0, 4, 0, 'cannot settle sent rows: no');

INSERT INTO outbox (seq, id, aggregate_type, aggregate_id, event_type, payload, created_at)
OVERRIDING SYSTEM VALUE VALUES
(3, '00000000-0000-4000-8000-000000000003', 'format1-postgres-poll', 'a', 'order.paid', '{"total": 3}', '2020-01-01 12:00:00+00'),
(4, '00000000-0000-4000-8000-000000000004', 'format1-postgres-poll', 'b', 'order.paid', '{"total": 4}', '2020-01-01 12:00:00+00');
SELECT setval(pg_get_serial_sequence('outbox', 'seq'), max(seq)) FROM outbox;

-- Committed after the relay had stopped.
INSERT INTO outbox (id, aggregate_type, aggregate_id, event_type, payload) VALUES
('00000000-0000-4000-8000-000000000005', 'format1-postgres-poll', 'a', 'order.paid', '{"total": 5}');
