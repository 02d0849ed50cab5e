"""Cooks the orders that a route has stored in the inbox: worker.py DATABASE_URL."""

import json
import sys
import time

import psycopg


def cook(database: psycopg.Connection, payload: str) -> None:
    paid = json.loads(payload)
    database.execute("INSERT INTO meals VALUES (%s, %s)", (paid["order"], paid["dish"]))


def work_on_one(database: psycopg.Connection) -> str | None:
    """What became of the event, or None if there was none to take."""
    with database.transaction():
        event = database.execute("SELECT event_id, payload FROM inbox_take('kitchen')").fetchone()
        if event is None:
            return None
        event_id, payload = event
        try:
            # A savepoint: a failure undoes the work, and the event stays this worker's.
            with database.transaction():
                cook(database, payload)
        except Exception as error:  # noqa: BLE001 (any failure must start the back-off)
            database.execute("SELECT inbox_fail('kitchen', %s, %s)", (event_id, repr(error)))
            return f"failed {event_id}"
        database.execute("SELECT inbox_finish('kitchen', %s)", (event_id,))
        return f"cooked {event_id}"


def main(url: str) -> None:
    with psycopg.connect(url, autocommit=True) as database:
        database.execute("CREATE TABLE IF NOT EXISTS meals (order_id text, dish text)")
        while True:
            if outcome := work_on_one(database):
                print(outcome, flush=True)
            else:
                time.sleep(0.2)


if __name__ == "__main__":
    main(*sys.argv[1:])
