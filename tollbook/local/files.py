"""Files in the data folder that several processes share."""

import fcntl
import os
import tempfile
from pathlib import Path


def replace(path: Path, content: bytes) -> None:
    """Write a private file so that a reader, or a crash, sees the old content or the new and nothing between."""
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".", delete=False) as draft:
        draft.write(content)
        draft.flush()
        os.fsync(draft.fileno())
    os.replace(draft.name, path)
    folder = os.open(path.parent, os.O_RDONLY)
    os.fsync(folder)
    os.close(folder)


def try_lock(descriptor: int) -> bool:
    """Take a file's lock unless it is held. The system frees it when its holders end, however they end."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
