BEGIN
    UPDATE {table} e SET attempts = e.attempts + 1, last_error = left($3, {error_chars}),
        retry_at = clock_timestamp() + interval '1 second' * (1 << least(e.attempts, {doublings}))
    WHERE e.consumer = $1 AND e.event_id = $2 AND num_nulls(e.processed_at) = 1;
END
