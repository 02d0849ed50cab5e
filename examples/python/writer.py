"""Saves a paid order and its event in one transaction: writer.py DATABASE_URL ORDER DISH."""

import sys

import psycopg
from psycopg.types.json import Jsonb


def pay(database: psycopg.Connection, order: str, dish: str) -> None:
    with database.transaction():
        # The order's row comes first. Its lock makes writers of one order take turns.
        database.execute(
            "INSERT INTO orders VALUES (%s, %s) ON CONFLICT (id) DO UPDATE SET dish = excluded.dish",
            (order, dish),
        )
        database.execute(
            "INSERT INTO outbox (aggregate_type, aggregate_id, event_type, payload)"
            " VALUES ('order', %s, 'order.paid', %s)",
            (order, Jsonb({"order": order, "dish": dish})),
        )


def main(url: str, order: str, dish: str) -> None:
    with psycopg.connect(url, autocommit=True) as database:
        database.execute("CREATE TABLE IF NOT EXISTS orders (id text PRIMARY KEY, dish text)")
        pay(database, order, dish)


if __name__ == "__main__":
    main(*sys.argv[1:])
