INSERT INTO outbox VALUES (1, 'order', 'o-1', 'a', '2024-12-30 23:59:59'), (2, 'order', 'o-1', 'b', '2024-02-03 04:05:06');
