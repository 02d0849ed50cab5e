-- Kafka has 1 to 4. The relay ended before it had marked 3 and 4.
-- The slot is from before 1, as after a crash of the server: only the checkpoint's cursor
-- covers 1 and 2.

SELECT pg_create_logical_replication_slot('postroom_{{database}}_outbox', 'pgoutput');

INSERT INTO outbox (seq, id, aggregate_type, aggregate_id, event_type, payload, created_at)
OVERRIDING SYSTEM VALUE VALUES
(1, '00000000-0000-4000-8000-000000000001', 'format1-postgres-tail', 'a', 'order.paid', '{"total": 1}', '2020-01-01 12:00:00+00'),
(2, '00000000-0000-4000-8000-000000000002', 'format1-postgres-tail', 'b', 'order.paid', '{"total": 2}', '2020-01-01 12:00:00+00');
SELECT setval(pg_get_serial_sequence('outbox', 'seq'), max(seq)) FROM outbox;
-- Marked afterwards, because a tailing route passes over a row that is inserted as sent.
UPDATE outbox SET published_at = '2020-01-01 12:00:00+00' WHERE seq < 3;

INSERT INTO postroom_routes (name, id, cluster, outbox, owns, mode, on_sent, destination, retention, delivered, slot, slot_phase, slot_position, published, started_at) VALUES
('outbox', 'b93d55ff1c4d4ab0b0ca4cacd71b004a', '{{cluster}}', 'outbox', 'outbox', 'tail', 'mark', '{{kafka}}', 'off', true, 'postroom_{{database}}_outbox', 'stream', '{{position}}', '{{membership}}', '2020-01-01 12:00:00+00');

INSERT INTO postroom_leases (route, lane, epoch, expires_ms, problem) VALUES
('outbox', 0, 4, 0, 'cannot settle sent rows: no');

INSERT INTO outbox (seq, id, aggregate_type, aggregate_id, event_type, payload, created_at)
OVERRIDING SYSTEM VALUE VALUES
(3, '00000000-0000-4000-8000-000000000003', 'format1-postgres-tail', 'a', 'order.paid', '{"total": 3}', '2020-01-01 12:00:00+00'),
(4, '00000000-0000-4000-8000-000000000004', 'format1-postgres-tail', 'b', 'order.paid', '{"total": 4}', '2020-01-01 12:00:00+00');
SELECT setval(pg_get_serial_sequence('outbox', 'seq'), max(seq)) FROM outbox;

-- Committed after the relay had stopped.
INSERT INTO outbox (id, aggregate_type, aggregate_id, event_type, payload) VALUES
('00000000-0000-4000-8000-000000000005', 'format1-postgres-tail', 'a', 'order.paid', '{"total": 5}');
