"""Cooks each order once, however often it arrives: consumer.py DATABASE_URL BROKER TOPIC."""

import hashlib
import json
import re
import sys

import psycopg
from confluent_kafka import Consumer, KafkaException

CLAIM = """
    INSERT INTO inbox (consumer, event_id, fingerprint, processed_at)
    VALUES ('kitchen', %s, %s, now())
    ON CONFLICT (consumer, event_id) DO UPDATE
    SET fingerprint = inbox.fingerprint || ' ' || excluded.fingerprint, processed_at = now()
    WHERE strpos(inbox.fingerprint, excluded.fingerprint) = 0
    RETURNING event_id
"""
DURABLY = """
    SELECT set_config('synchronous_commit', 'on', true)
    WHERE current_setting('synchronous_commit') = 'off'
"""
UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


def claim_of(topic: str, headers: dict[str, bytes], key: bytes, payload: bytes) -> tuple[str, str]:
    """The event's id in the inbox, and its fingerprint."""
    event_id = headers["id"].decode()
    if UUID.fullmatch(event_id):
        claimed = event_id = event_id.lower()
    else:
        scope = headers.get("source", b"").decode() or topic
        claimed = scope.replace("%", "%25").replace(":", "%3A") + ":" + event_id
    parts = [event_id.encode(), key, headers.get("type", b""), payload]
    digest = hashlib.sha256(b"".join(len(part).to_bytes(8, "big") + part for part in parts))
    return claimed, digest.hexdigest()[:16]


def cook_once(database: psycopg.Connection, claim: tuple[str, str], payload: bytes) -> bool:
    with database.transaction():
        database.execute(DURABLY)
        if database.execute(CLAIM, claim).fetchone() is None:
            return False
        paid = json.loads(payload)
        database.execute("INSERT INTO meals VALUES (%s, %s)", (paid["order"], paid["dish"]))
        return True


def main(url: str, broker: str, topic: str) -> None:
    consumer = Consumer(
        {
            "bootstrap.servers": broker,
            "group.id": f"kitchen-{topic}",
            "auto.offset.reset": "earliest",
            "enable.auto.commit": False,
        }
    )
    consumer.subscribe([topic])
    with psycopg.connect(url, autocommit=True) as database:
        database.execute("CREATE TABLE IF NOT EXISTS meals (order_id text, dish text)")
        while True:
            message = consumer.poll(1.0)
            if message is None:
                continue
            if error := message.error():
                raise KafkaException(error)
            pairs = dict(message.headers() or []).items()
            headers = {name: value for name, value in pairs if isinstance(value, bytes)}
            payload = message.value() or b""
            claim = claim_of(topic, headers, message.key() or b"", payload)
            is_new = cook_once(database, claim, payload)
            # The offset comes last: a crash before it means a repeat, which the claim drops.
            consumer.commit(message=message, asynchronous=False)
            print("cooked" if is_new else "repeat", claim[0], flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
