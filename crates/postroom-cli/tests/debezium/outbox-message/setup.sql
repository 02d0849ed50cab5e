-- An outbox with no table.
SELECT 1;
