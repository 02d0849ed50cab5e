"""Cooks each order once, however often it arrives: consumer.py DATABASE_URL BROKER TOPIC."""

import json
import sys

import psycopg
from confluent_kafka import Consumer, KafkaException

CLAIM = """
    INSERT INTO inbox (consumer, event_id, processed_at) VALUES ('kitchen', %s, now())
    ON CONFLICT (consumer, event_id) DO NOTHING RETURNING event_id
"""


def cook_once(database: psycopg.Connection, event_id: str, payload: bytes) -> bool:
    with database.transaction():
        if database.execute(CLAIM, (event_id,)).fetchone() is None:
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
            event_id = dict(message.headers() or [])["id"]
            assert isinstance(event_id, bytes)
            is_new = cook_once(database, event_id.decode(), message.value() or b"")
            # The offset comes last: a crash before it means a repeat, which the claim drops.
            consumer.commit(message=message, asynchronous=False)
            print("cooked" if is_new else "repeat", event_id.decode(), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
