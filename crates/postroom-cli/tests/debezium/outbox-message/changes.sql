SELECT pg_logical_emit_message(true, 'outbox', '{"id": "e-1", "aggregatetype": "order", "aggregateid": "o-1", "type": "Placed", "payload": "{\"n\": 1}"}');
SELECT pg_logical_emit_message(true, 'other', 'not for the outbox');
SELECT pg_logical_emit_message(true, 'outbox', '{"id": 2, "aggregatetype": "user", "aggregateid": 7, "type": "Joined", "gone": null, "payload": {"a": {"b": 1.50}, "items": [{"n": 1}]}}');
