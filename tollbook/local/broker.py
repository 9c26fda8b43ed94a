"""Celery's broker on one machine: a folder for each queue and a file for each message.

Kombu's own filesystem transport lets a worker read a message, or a routing table, that is half written.
"""

import contextlib
import time
from pathlib import Path
from queue import Empty
from typing import Any
from uuid import uuid4

from django.conf import settings
from kombu.transport import virtual
from kombu.utils.json import dumps, loads


class Channel(virtual.Channel):
    def _folder(self, queue: str) -> Path:
        settings.BROKER_DIR.mkdir(exist_ok=True, mode=0o700)
        (folder := settings.BROKER_DIR / queue).mkdir(exist_ok=True)
        return folder

    def _messages(self, queue: str) -> list[Path]:
        return sorted(self._folder(queue).glob("*.json"))

    def _put(self, queue: str, message: dict[str, Any], **options: Any) -> None:
        draft = self._folder(queue) / f"{time.time_ns()}-{uuid4().hex}.draft"
        try:
            draft.write_text(dumps(message))
            draft.rename(draft.with_suffix(".json"))
        finally:
            draft.unlink(missing_ok=True)

    def _get(self, queue: str, timeout: float | None = None) -> dict[str, Any]:
        for path in self._messages(queue):
            # Whoever removes a message has it. A power cut can leave one empty.
            with contextlib.suppress(FileNotFoundError, ValueError):
                content = path.read_bytes()
                path.unlink()
                return loads(content)
        raise Empty

    def _size(self, queue: str) -> int:
        return len(self._messages(queue))


class Transport(virtual.Transport):
    Channel = Channel
    driver_type = driver_name = "filesystem"
    polling_interval = 0.1
    connection_errors: Any = (*virtual.Transport.connection_errors, OSError)

    def drain_events(self, connection: Any, *timeout: Any, **options: Any) -> None:
        # A worker sends its acknowledgements, and notices a stop, only between two waits.
        super().drain_events(connection, timeout=2 * self.polling_interval)
