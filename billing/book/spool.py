"""This host's durable queue of facts that the database could not take. Any process on the host replays it."""

import fcntl
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from django.db import Error as DatabaseError

from billing.book import parking
from billing.book.operations import Operation

REPLAY_BATCH = 500


class Spool:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        path = folder / "spool.sqlite3"
        path.touch(mode=0o600)
        self._replay_lock = folder / "spool.lock"
        self._lock = threading.Lock()
        self._db = sqlite3.connect(path, timeout=30, check_same_thread=False)
        with self._transaction() as db:
            db.execute("PRAGMA synchronous = EXTRA")
            db.execute("CREATE TABLE IF NOT EXISTS spool (id INTEGER PRIMARY KEY AUTOINCREMENT, fact BLOB)")

    def __len__(self) -> int:
        with self._transaction() as db:
            return db.execute("SELECT count(*) FROM spool").fetchone()[0]

    def add(self, facts: Sequence[Operation]) -> None:
        with self._transaction() as db:
            db.executemany("INSERT INTO spool (fact) VALUES (?)", [(parking.encode(fact),) for fact in facts])

    def replay(self) -> int:
        """Book what is waiting, in order for each tenant. Returns how many entries left the spool."""
        with self._replay_lock.open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return 0
            replayed, after, behind = 0, 0, set[int]()
            while page := self._page(after):
                after = page[-1][0]
                page = [(number, fact) for number, fact in page if fact.tenant_id not in behind]
                done = self._book(page, behind)
                # A crash before this delete replays them again, which changes nothing.
                with self._transaction() as db:
                    db.executemany("DELETE FROM spool WHERE id = ?", [(number,) for number in done])
                replayed += len(done)
            return replayed

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def _book(self, page: list[tuple[int, Operation]], behind: set[int]) -> list[int]:
        results = parking.apply_around_locks([fact for _, fact in page]) if page else []
        if results and isinstance(results[0], DatabaseError):
            raise results[0]
        done = []
        for (number, fact), result in zip(page, results, strict=True):
            if parking.must_wait(result):
                behind.add(fact.tenant_id)
            elif fact.tenant_id not in behind:
                done.append(number)
        return done

    def _page(self, after: int) -> list[tuple[int, Operation]]:
        with self._transaction() as db:
            found = db.execute("SELECT * FROM spool WHERE id > ? ORDER BY id LIMIT ?", (after, REPLAY_BATCH))
            return [(number, parking.decode(fact)) for number, fact in found]

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._db:
            yield self._db
