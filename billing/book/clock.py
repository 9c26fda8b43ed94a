"""The book's time is the database's. The demo and simulations set another, to write a history."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime

from django.db import connection

from billing.book.operations import SetClock
from billing.book.state import Account, Books

pretended: ContextVar[datetime | None] = ContextVar("pretended", default=None)


def now() -> datetime:
    if moment := pretended.get():
        return moment
    with connection.cursor() as cursor:
        cursor.execute("SELECT clock_timestamp()")
        return cursor.fetchone()[0]


@contextmanager
def set_to(moment: datetime) -> Iterator[None]:
    """Only for this thread. A tenant's rows still never go back in time."""
    token = pretended.set(moment)
    try:
        yield
    finally:
        pretended.reset(token)


def move(op: SetClock, account: Account, books: Books) -> None:
    assert pretended.get(), "the database's clock cannot be moved"
    books.now = op.moment
