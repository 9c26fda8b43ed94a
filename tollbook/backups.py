"""A backup is one ZIP file: a consistent dump of the database, and the keys without which it is of no use."""

import contextlib
import os
import shutil
import subprocess
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any
from zipfile import BadZipFile, ZipFile

from django.conf import settings
from django.core.management import CommandError
from django.db import connection, transaction
from psycopg.conninfo import make_conninfo

from billing.ledger.store import TEMPLATE_SCHEMA
from providers.models import Upstream
from tenants.models import Tenant
from tollbook import database
from tollbook.local import files
from tollbook.local.postgres import program
from tollbook.local.secrets import KeyFile

DUMP, ENCRYPTION_KEYS, SECRET_KEY = "database.dump", "encryption.key", "secret.key"


def write(path: Path) -> None:
    """Write a backup, replacing an older one only once the new one is whole."""
    if path.exists() and path.stat().st_size:
        try:
            _open(path).close()
        except CommandError:
            raise CommandError(f"{path} exists and is not a backup. Choose another name.") from None
    with files.replacing(path) as draft, ZipFile(draft, "w") as archive:
        with (
            _client("pg_dump", "--format=custom", stdout=subprocess.PIPE) as dump,
            archive.open(DUMP, "w", force_zip64=True) as member,
        ):
            shutil.copyfileobj(dump, member)
        # After the dump, so that a key which was added meanwhile is here too.
        archive.writestr(ENCRYPTION_KEYS, "\n".join(settings.ENCRYPTION_KEYS))
        archive.writestr(SECRET_KEY, settings.SECRET_KEY)


def restore(path: Path) -> None:
    """Load a backup into an installation that holds nothing yet. The data arrives whole or not at all."""
    with _open(path) as archive:
        try:
            damaged = archive.testzip()
        except BadZipFile, EOFError, zlib.error:
            damaged = DUMP
        if damaged:
            raise CommandError(f"{path} is damaged. Nothing was changed. Use another copy.")
        _require_direct_connection()
        _require_empty_database()
        _adopt_keys(archive)
        _drop_unused_tables()
        options = ["--single-transaction", "--no-owner", "--no-privileges"]
        with _client("pg_restore", *options, stdin=subprocess.PIPE) as loader, archive.open(DUMP) as member:
            shutil.copyfileobj(member, loader)


def _open(path: Path) -> ZipFile:
    with contextlib.suppress(BadZipFile):
        archive = ZipFile(path)
        if {DUMP, ENCRYPTION_KEYS, SECRET_KEY} <= set(archive.namelist()):
            return archive
        archive.close()
    raise CommandError(f"{path} is not a whole backup. Give a file that `tollbook backup` wrote.")


def _require_direct_connection() -> None:
    if database.is_pooled():
        raise CommandError(
            "DATABASE_URL leads to a pooler, whose connections PostgreSQL's backup programs would spoil for "
            "its other clients. For this command, point it at the database itself."
        )


def _require_empty_database() -> None:
    introspection = connection.introspection
    tables = set(introspection.table_names())
    ours = {*introspection.django_table_names(), "django_migrations"}
    if tables - ours or any(m._meta.db_table in tables and m.objects.exists() for m in (Tenant, Upstream)):
        raise CommandError(
            "This installation already holds data, and a restore never overwrites any. "
            "Point TOLLBOOK_DATA_DIR at a new folder, or DATABASE_URL at an empty database."
        )


@transaction.atomic
def _drop_unused_tables() -> None:
    """Undo the migration of an installation that was started and never used."""
    if connection.introspection.table_names():
        with connection.cursor() as cursor:
            cursor.execute(f"DROP SCHEMA IF EXISTS public, {TEMPLATE_SCHEMA} CASCADE; CREATE SCHEMA public")
            cursor.execute("COMMENT ON SCHEMA public IS 'standard public schema'")


def _adopt_keys(archive: ZipFile) -> None:
    keys = archive.read(ENCRYPTION_KEYS).decode().split()
    if isinstance(settings.ENCRYPTION_KEYS, KeyFile):
        settings.ENCRYPTION_KEYS.put_first(keys)
    elif keys[0] not in settings.ENCRYPTION_KEYS:
        raise CommandError(
            "TOLLBOOK_ENCRYPTION_KEYS lacks the key that this backup's credentials need. Add the keys that "
            f"`unzip -p {archive.filename} {ENCRYPTION_KEYS}` prints, and run this again."
        )
    if settings.SECRET_KEY_FILE.exists():
        with files.replacing(settings.SECRET_KEY_FILE) as draft:
            draft.write(archive.read(SECRET_KEY))


@contextlib.contextmanager
def _client(name: str, *options: str, **pipe: Any) -> Iterator[IO[bytes]]:
    """Run one of PostgreSQL's programs on our database, and yield its one pipe."""
    _require_direct_connection()
    given = {key: str(v) for key, v in connection.get_connection_params().items() if isinstance(v, str | int)}
    environment = {**os.environ, "PGPASSWORD": given.pop("password", "")}  # out of the process list
    binary = program(name, str(connection.connection.info.server_version // 10_000))
    command = [str(binary), *options, "--no-password", f"--dbname={make_conninfo(**given)}"]
    with tempfile.TemporaryFile("w+", errors="replace") as errors:
        process = subprocess.Popen(command, env=environment, stderr=errors, **pipe)
        with contextlib.suppress(BrokenPipeError), process:  # its own message says why it stopped reading
            yield process.stdin or process.stdout  # type: ignore[misc]
        if process.wait():
            errors.seek(0)
            raise CommandError(f"{name} failed:\n{errors.read(2000).strip()}")
