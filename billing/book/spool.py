"""This host's durable queue of facts that the database could not take. Any process on the host replays it."""

import fcntl
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from django.db import Error as DatabaseError

from billing.book import parking
from billing.book.operations import Operation

REPLAY_BATCH = 500

SCHEMA = """
    PRAGMA synchronous = EXTRA;
    PRAGMA auto_vacuum = FULL;
    CREATE TABLE IF NOT EXISTS spool (
        id INTEGER PRIMARY KEY AUTOINCREMENT, tenant_id INTEGER, req_id TEXT, fact BLOB
    );
    -- Counting then need not read the facts, while writers wait.
    CREATE INDEX IF NOT EXISTS spool_ids ON spool (id);
"""

Entry = tuple[int, int, str, bytes]


class Spool:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        path, self._replay_lock = folder / "spool.sqlite3", folder / "spool.lock"
        path.touch(mode=0o600)
        self._replay_lock.touch()
        self._lock = threading.Lock()
        self._booked: set[int] = set()  # but not yet deleted
        self._db = sqlite3.connect(path, timeout=30, check_same_thread=False)
        self._db.executescript(SCHEMA)

    def __len__(self) -> int:
        with self._transaction() as db:
            return db.execute("SELECT count(*) FROM spool").fetchone()[0]

    def add(self, facts: Sequence[Operation]) -> None:
        entries = [(fact.tenant_id, fact.req_id, parking.encode(fact)) for fact in facts]
        with self._transaction() as db:
            db.executemany("INSERT INTO spool (tenant_id, req_id, fact) VALUES (?, ?, ?)", entries)

    def replay(self) -> int:
        """Book what is waiting, in order for each tenant. Returns how many entries it booked or parked."""
        with self._replay_lock.open() as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return 0
            replayed, after, behind = 0, 0, set[int]()
            while page := self._page(after):
                after = page[-1][0]
                done = self._book(
                    [e for e in page if e[0] not in self._booked and e[1] not in behind], behind
                )
                self._booked.update(done)
                replayed += len(done)
                self._delete([entry[0] for entry in page if entry[0] in self._booked])
            return replayed

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def _book(self, page: list[Entry], behind: set[int]) -> list[int]:
        facts, done = {}, []
        for number, tenant_id, req_id, text in page:
            try:
                facts[number] = parking.decode(text)
            except msgspec.DecodeError as error:
                parking.park(tenant_id, req_id, text, error)
                done.append(number)
        results = parking.apply_around_locks(list(facts.values())) if facts else []
        if results and isinstance(results[0], DatabaseError):
            self._booked.update(done)
            raise results[0]
        for (number, fact), result in zip(facts.items(), results, strict=True):
            if parking.must_wait(result):
                behind.add(fact.tenant_id)
            elif fact.tenant_id not in behind:
                done.append(number)
        return done

    def _page(self, after: int) -> list[Entry]:
        with self._transaction() as db:
            found = db.execute("SELECT * FROM spool WHERE id > ? ORDER BY id LIMIT ?", (after, REPLAY_BATCH))
            return found.fetchall()

    def _delete(self, numbers: list[int]) -> None:
        # Deleting takes room too, and a full disk must not keep the next page from being booked.
        # What is booked and not deleted when the process ends is replayed again, which changes nothing.
        with suppress(sqlite3.OperationalError):
            with self._transaction() as db:
                db.executemany("DELETE FROM spool WHERE id = ?", [(number,) for number in numbers])
            self._booked.difference_update(numbers)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._db:
            yield self._db
