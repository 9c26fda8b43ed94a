"""Database work for code that runs on an event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from django.db import InterfaceError, OperationalError, connection

_threads = ThreadPoolExecutor(4, "database")


async def in_thread[T](work: Callable[..., T], *arguments: Any) -> T:
    return await asyncio.get_running_loop().run_in_executor(_threads, _connected, work, arguments)


def _connected[T](work: Callable[..., T], arguments: tuple[Any, ...]) -> T:
    # As at the start of a web request: a connection that died while it was idle is replaced before use.
    connection.health_check_done = False
    try:
        return work(*arguments)
    except OperationalError, InterfaceError:
        connection.close()
        raise
