-- Kafka has 1 to 4. The relay ended before it had marked 3 and 4.

INSERT INTO outbox (seq, id, aggregate_type, aggregate_id, event_type, payload, created_at, published_at) VALUES
(1, '00000000-0000-4000-8000-000000000001', 'format1-mysql-poll', 'a', 'order.paid', '{"total": 1}', '2020-01-01 12:00:00.000000', '2020-01-01 12:00:00.000000'),
(2, '00000000-0000-4000-8000-000000000002', 'format1-mysql-poll', 'b', 'order.paid', '{"total": 2}', '2020-01-01 12:00:00.000000', '2020-01-01 12:00:00.000000');

INSERT INTO postroom_routes (name, id, outbox, owns, mode, on_sent, destination, retention, delivered, started_at) VALUES
('outbox', 'dafe3bcdfede416cbbb9a12f2f3dfae5', 'outbox', 'outbox', 'poll', 'mark', '{{kafka}}', 'off', 1, '2020-01-01 12:00:00.000000');

INSERT INTO postroom_leases (route, lane, epoch, expires_ms, problem) VALUES
('outbox', 0, 4, 0, 'cannot settle sent rows: Unhandled user-defined exception condition');

INSERT INTO outbox (seq, id, aggregate_type, aggregate_id, event_type, payload, created_at) VALUES
(3, '00000000-0000-4000-8000-000000000003', 'format1-mysql-poll', 'a', 'order.paid', '{"total": 3}', '2020-01-01 12:00:00.000000'),
(4, '00000000-0000-4000-8000-000000000004', 'format1-mysql-poll', 'b', 'order.paid', '{"total": 4}', '2020-01-01 12:00:00.000000');

-- Committed after the relay had stopped.
INSERT INTO outbox (id, aggregate_type, aggregate_id, event_type, payload) VALUES
('00000000-0000-4000-8000-000000000005', 'format1-mysql-poll', 'a', 'order.paid', '{"total": 5}');
