BEGIN
    UPDATE {table} FORCE INDEX (PRIMARY) SET processed_at = UTC_TIMESTAMP(6)
    WHERE consumer = consumer_name AND event_id = taken AND processed_at IS NULL;
    IF ROW_COUNT() = 0 THEN
        SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT =
            'no such unprocessed event: take an event, do its work and finish it in one transaction';
    END IF;
END
