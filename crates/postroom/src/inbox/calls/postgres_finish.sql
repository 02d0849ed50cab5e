BEGIN
    UPDATE {table} e SET processed_at = clock_timestamp()
    WHERE e.consumer = $1 AND e.event_id = $2 AND num_nulls(e.processed_at) = 1;
    IF NOT FOUND THEN
        RAISE 'consumer "%" has no unprocessed event "%"', $1, $2
        USING HINT = 'Take an event, do its work and finish it in one transaction.';
    END IF;
END
