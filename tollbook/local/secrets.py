"""Secrets that are made on first use and kept in the data folder."""

import base64
import contextlib
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from tollbook.local import files


def new_secret(size_bytes: int = 32) -> str:
    """At its default size, this is what Fernet takes as a key."""
    return base64.urlsafe_b64encode(os.urandom(size_bytes)).decode()


def kept_secret(path: Path, size_bytes: int = 32) -> str:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
            draft.write(new_secret(size_bytes))
            draft.flush()
            os.fsync(draft.fileno())
            # A link fails if another process got there first, so all of them end up with one secret.
            with contextlib.suppress(FileExistsError):
                os.link(draft.name, path)
    return path.read_text().strip()


class KeyFile:
    """Keys, one a line, newest first. They are read at each use, so running processes follow a rotation."""

    def __init__(self, path: Path) -> None:
        self.path = path
        kept_secret(path)

    def __iter__(self) -> Iterator[str]:
        return iter(self.path.read_text().split())

    def put_first(self, keys: Iterable[str]) -> None:
        with files.replacing(self.path) as draft:
            draft.write("\n".join(dict.fromkeys([*keys, *self])).encode())
