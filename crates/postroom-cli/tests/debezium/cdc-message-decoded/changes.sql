SELECT pg_logical_emit_message(true, 'audit', '{"who": "me", "why": null, "at": {"n": [1, 2]}}');
INSERT INTO item VALUES (1);
