"""The book's time is the database's. The demo and simulations set another, to write a history."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime

pretended: ContextVar[datetime | None] = ContextVar("pretended", default=None)


@contextmanager
def set_to(moment: datetime) -> Iterator[None]:
    """Only for this thread. A tenant's rows still never go back in time."""
    token = pretended.set(moment)
    try:
        yield
    finally:
        pretended.reset(token)
