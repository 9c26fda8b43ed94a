"""Checks of an installation. Each yields what is wrong, with the next step."""

import resource
import shutil
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from urllib.parse import urlsplit

from django.conf import settings
from django.db.models.functions import Now
from msgspec import Struct
lazy from kombu import Connection
lazy from kombu.exceptions import KombuError

from billing import schema
from billing.book.spool import Spool
from billing.jobs import control
from billing.models import Account, Heartbeat, ParkedOperation, Reservation
from providers.models import Upstream
from tenants.models import Tenant
from tollbook import database, encryption, server
from tollbook import environment as env
from tollbook.local.postgres import OLDEST_VERSION

LOW_DISK_BYTES = 3 * 2**30  # the write-ahead log alone can take two of them
FEW_OPEN_FILES = 8192
LATE_SECONDS = 120
CLOCK_SKEW_SECONDS = 5
LOCKS_PER_TENANT = 20  # in a restore, one for each table and index of its ledger


class Finding(Struct):
    text: str
    fatal: bool = True  # money or service is at stake now


def advice(text: str) -> Finding:
    return Finding(text, fatal=False)


def data_folder() -> Iterator[Finding]:
    folder = settings.DATA_DIR
    if not folder.is_dir():
        return
    if folder.stat().st_mode & 0o022:
        yield advice(f"Other users can write to {folder}. Run: chmod go-w '{folder}'")
    for key in folder.glob("*.key"):
        if key.stat().st_mode & 0o077:
            yield Finding(f"Other users may be able to read {key.name}. Run: chmod 600 '{key}'")
    if (free := shutil.disk_usage(folder).free) < LOW_DISK_BYTES:
        yield Finding(f"Only {free >> 20:,} MiB are free in {folder}. Make room.", fatal=free < 2**28)
    if (folder / "spool").is_dir() and (waiting := len(Spool(folder / "spool"))):
        yield advice(f"Operations in this host's spool: {waiting:,}. A running gateway books them.")


def address() -> Iterator[Finding]:
    url = urlsplit(settings.PUBLIC_URL)
    if url.scheme == "http" and url.hostname not in ("localhost", "127.0.0.1", "::1"):
        yield advice(
            f"Keys cross the network in the clear to {settings.PUBLIC_URL}. "
            "Put a TLS proxy in front, and set TOLLBOOK_PUBLIC_URL to its https address."
        )
    if settings.ADDRESS_FILE.exists() and not server.is_ready(local := settings.ADDRESS_FILE.read_text()):
        yield advice(f"No server is ready at {local}, where it last listened. Start it with `tollbook up`.")
    if 0 <= (most := resource.getrlimit(resource.RLIMIT_NOFILE)[1]) < FEW_OPEN_FILES:
        yield advice(f"A process may open {most:,} files, and a stream takes two. Raise `ulimit -Hn`.")


def keys() -> Iterator[Finding]:
    for variable in ("TOLLBOOK_SECRET_KEY", "TOLLBOOK_ENCRYPTION_KEYS"):
        if not settings.LOCAL_DATABASE and not env.text(variable):
            yield advice(
                f"{variable} is not set. If other hosts share the database, give all the same value."
            )
    if len(settings.SECRET_KEY) < 32:
        yield Finding("TOLLBOOK_SECRET_KEY is short enough to guess. Use `openssl rand -hex 32`.")


def broker() -> Iterator[Finding]:
    if settings.LOCAL_BROKER:
        return
    try:
        with Connection(settings.CELERY_BROKER_URL, connect_timeout=5) as connection:
            connection.ensure_connection(max_retries=0)
    except KombuError, KeyError, ValueError, ImportError:
        yield Finding(
            "The broker does not answer, so holds are not reaped and jobs are not polled. "
            "Check that it is running and that CELERY_BROKER_URL is right."
        )


def postgres() -> Iterator[Finding]:
    if (version := int(database.value("SHOW server_version_num")) // 10_000) < OLDEST_VERSION:
        yield Finding(f"PostgreSQL {version} is too old. Upgrade to {OLDEST_VERSION} or newer.")
    if database.value("SELECT pg_is_in_recovery()"):
        yield Finding("The database is a read-only standby. Point DATABASE_URL at the primary.")
    if database.value("SHOW server_encoding") != "UTF8":
        yield Finding("The database cannot hold every character. Make one with ENCODING 'UTF8'.")
    for name, risk in {
        "fsync": "a power cut can lose charges",
        "synchronous_commit": "a crash can lose charges",
        "autovacuum": "calls get slower and slower",
    }.items():
        if database.value(f"SHOW {name}") == "off":
            yield Finding(f"PostgreSQL's {name} is off, so {risk}. Turn it on.")
    used, most = database.value("SELECT sum(numbackends) FROM pg_stat_database"), _setting("max_connections")
    if used > 0.8 * most:
        yield advice(f"{used} of {most} connections are in use. Raise max_connections, or add PgBouncer.")
    skew = abs(database.value("SELECT clock_timestamp()").timestamp() - time.time())
    if skew > CLOCK_SKEW_SECONDS:
        yield Finding(f"This host's clock is {skew:,.0f} s from the database's. Run a time service on both.")


def migrations() -> Iterator[Finding]:
    try:
        if behind := schema.behind():
            yield Finding(f"Schemas that are behind: {len(behind):,}. Run `tollbook migrate`.")
    except schema.NewerDatabase as error:
        yield Finding(str(error))


def upstreams() -> Iterator[Finding]:
    if lost := encryption.unreadable():
        yield Finding(
            f"No key here decrypts: {', '.join(lost)}. Give this host the installation's "
            "TOLLBOOK_ENCRYPTION_KEYS or encryption.key, or enter those secrets again."
        )
    if not Upstream.objects.filter(retired_at=None).exists():
        yield advice(
            "There is no upstream. Add one in /admin/, or start `up` with OPENAI_API_KEY or the like."
        )
    for pause in control.status()["paused_upstreams"]:
        yield advice(f"Polls of {pause['upstream']} are paused ({pause['fault']}). Check that account.")


def background_work() -> Iterator[Finding]:
    late = Now() - timedelta(seconds=LATE_SECONDS)
    if Heartbeat.objects.filter(process_id="reaper", seen_at__lt=late).exists():
        yield advice("No worker has had a tick for two minutes. Check that `worker` and `beat` are running.")
    overdue = {
        "holds to reap": Reservation.objects.filter(deadline__lt=late).exists(),
        "credits to expire or grant": Account.objects.filter(due_at__lt=late).exists(),
        "jobs to poll": settings.JOBS_ENABLED and control.status()["poll_lag_seconds"] > LATE_SECONDS,
    }
    if kinds := [kind for kind, is_late in overdue.items() if is_late]:
        yield Finding(f"There are overdue {' and '.join(kinds)}. Start `worker` and `beat`, or add workers.")
    if parked := ParkedOperation.objects.count():
        yield Finding(f"Money operations that failed and are parked: {parked:,}. See /api/v1/status.")
    locks = _setting("max_locks_per_transaction") * _setting("max_connections")
    if Tenant.objects.count() * LOCKS_PER_TENANT > locks:
        yield advice("A restore of this many tenants needs more locks. Raise max_locks_per_transaction.")


def _setting(name: str) -> int:
    return int(database.value(f"SHOW {name}"))


Check = Callable[[], Iterator[Finding]]
OF_THIS_HOST: list[Check] = [data_folder, address, keys, broker]
OF_THE_DATABASE: list[Check] = [postgres, migrations, upstreams, background_work]
