-- take the lease
UPDATE `postroom_leases` SET holder = 'host/4242/000000000000/0123456789ab', problem = NULL, epoch = epoch + 1, expires_ms = (TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) DIV 1000) + 6000
WHERE route = 'outbox' AND expires_ms <= (TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) DIV 1000) ORDER BY lane LIMIT 1;

-- renew the lease
UPDATE `postroom_leases` SET expires_ms = (TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) DIV 1000) + 6000, problem = NULL
WHERE route = 'outbox' AND holder = 'host/4242/000000000000/0123456789ab' AND (lane = 0 AND epoch = 4);

-- read the leases
SELECT lane, CASE WHEN expires_ms > (TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) DIV 1000) THEN holder END, epoch FROM `postroom_leases` WHERE route = 'outbox' ORDER BY lane;

-- read the routes
SELECT name, outbox, mode, on_sent, destination, delivered, slot, slot_phase, published, slot_position, id, cluster, retention FROM `postroom_routes`;

-- note a delivery
UPDATE `postroom_routes` SET delivered = true WHERE name = 'outbox';

-- park event 10
INSERT INTO `postroom_parked` (route, event_id, reason, topic, record_key, record_value, record_partition, headers, outbox_row, key_hash, record_hash)
VALUES ('outbox', '00000000-0000-4000-8000-000000000010', NULL, 'outbox.event.order', FROM_BASE64('cmVqZWN0ZWQ='), FROM_BASE64('eyJ0b3RhbCI6IDEwfQ=='), NULL, '[["id","00000000-0000-4000-8000-000000000010"],["type","order.paid"],["source","shop.outbox"]]', NULL, '5e6caa85623fa07d8e004dc654d1e1fc', 'f2da2d43da585d5a2605db3dc742f665/51c9b66bbe8fef62de1aee3ba2f34e71')
ON DUPLICATE KEY UPDATE record_hash = record_hash;

-- read the released events
WITH held AS (
    SELECT key_hash, min(n) AS n FROM `postroom_parked`
    WHERE route = 'outbox' AND reason IS NOT NULL GROUP BY key_hash)
SELECT p.n, topic, record_key, record_value, headers, record_partition, outbox_row
FROM `postroom_parked` p LEFT JOIN held ON held.key_hash = p.key_hash
WHERE route = 'outbox' AND reason IS NULL AND (held.n IS NULL OR p.n < held.n)
ORDER BY p.n LIMIT 500;

-- remove event 8
DELETE FROM `postroom_parked` WHERE n IN (NULL, 7);
SELECT DISTINCT key_hash FROM `postroom_parked` WHERE route = 'outbox' AND key_hash IN (NULL, 'e7f2d1e376a3211cd68cf33f1099bc9c');

-- release the lease
UPDATE `postroom_leases` SET holder = NULL, expires_ms = 0 WHERE route = 'outbox' AND holder = 'host/4242/000000000000/0123456789ab';
