"""Two writers race to change each order, and save its event. Takes a URL and a count."""

import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

from sqlalchemy import Engine, create_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)
    state: Mapped[str]


# Classes are flushed in the order of their names, so this one comes first.
class Event(Base):
    __tablename__ = "outbox"
    id: Mapped[uuid.UUID] = mapped_column(primary_key=True, default=uuid.uuid4)
    aggregate_type: Mapped[str] = mapped_column(default="order")
    aggregate_id: Mapped[str]
    event_type: Mapped[str]


def write(engine: Engine, start: Barrier, orders: int, state: str) -> None:
    for number in range(1, orders + 1):
        start.wait(60)
        with Session(engine) as session, session.begin():
            session.get_one(Order, number).state = state
            session.add(Event(aggregate_id=str(number), event_type=state))


def main() -> None:
    engine, orders, start = create_engine(sys.argv[1]), int(sys.argv[2]), Barrier(2)
    with ThreadPoolExecutor(2) as threads:
        states = ("paid", "cancelled")
        for writer in [threads.submit(write, engine, start, orders, state) for state in states]:
            writer.result()


if __name__ == "__main__":
    main()
