BEGIN
    -- There is no savepoint if a deadlock or the caller has rolled the transaction back.
    DECLARE CONTINUE HANDLER FOR 1305 BEGIN END;
    ROLLBACK TO SAVEPOINT postroom_work;
    UPDATE {table} FORCE INDEX (PRIMARY)
    SET retry_at = UTC_TIMESTAMP(6) + INTERVAL (1 << LEAST(attempts, {doublings})) SECOND,
        attempts = attempts + 1, last_error = LEFT(error_text, {error_chars})
    WHERE consumer = consumer_name AND event_id = taken AND processed_at IS NULL;
END
