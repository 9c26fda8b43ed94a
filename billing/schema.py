"""Bringing the shared tables, the database functions and every tenant's ledger up to date.

Each step is one transaction that takes a lock, looks again at what is left to do, and does it. So a run can
be cut off anywhere, two can run at once, and no lock or search path outlives a transaction on a pooled
connection.
"""

import hashlib
import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.resources import files
from itertools import islice

from django.apps import apps
from django.core.management.sql import emit_post_migrate_signal
from django.db import connection, transaction
from django.db.migrations import Migration
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.loader import MigrationLoader
from django.db.migrations.state import ProjectState

from billing.ledger.store import TEMPLATE_SCHEMA

LEDGER = "ledger"
SCHEMAS_PER_QUERY = 100
LOCK = 0x746F6C6C626F6F6B  # "tollbook"


class NewerDatabase(Exception):
    """The database has migrations that this release does not know."""


def behind() -> list[str]:
    """The schemas that `migrate` would change."""
    shared = ["public"] if _shared_is_behind() else []
    return [*shared, *_ledgers_behind()]


def migrate() -> Iterator[str]:
    """Yields each schema as it is done."""
    if _shared_is_behind():
        with _step("public"):
            if _shared_is_behind():
                _migrate_shared()
        yield "public"
    # A tenant that was opened meanwhile may have copied the old template, so look until none is left.
    while schemas := _ledgers_behind():
        ledgers = _Ledgers()
        for schema in schemas:
            with _step(schema):
                ledgers.migrate(schema)
            yield schema


@contextmanager
def _step(schema: str) -> Iterator[None]:
    with transaction.atomic():
        _query("SELECT pg_advisory_xact_lock(%s)", LOCK)
        connection.set_schema(schema)  # type: ignore[attr-defined]
        try:
            yield
        finally:
            connection.set_schema_to_public()  # type: ignore[attr-defined]
        _query("SELECT 1")  # sends the search path, which the commit would otherwise keep


def _query(sql: str, *parameters: str | int) -> list[tuple]:
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters or None)
        return cursor.fetchall() if cursor.description else []


def _on_disk(label: str) -> set[str]:
    """An app's migrations by name, without the time that loading them takes."""
    module, _ = MigrationLoader.migrations_module(label)
    try:
        folder = import_module(str(module)).__path__
    except ModuleNotFoundError:
        return set()
    return {found.name for found in pkgutil.iter_modules(folder) if found.name[0] not in "_~"}


def _applied(schema: str) -> set[tuple[str, str]]:
    if not _query("SELECT to_regclass(%s)", f"{schema}.django_migrations")[0][0]:
        return set()
    return set(_query(f"SELECT app, name FROM {schema}.django_migrations"))


def _functions(package: str) -> str:
    sources = sorted(files(package).iterdir(), key=lambda source: source.name)
    return "\n".join(source.read_text() for source in sources if source.name.endswith(".sql"))


def _functions_digest() -> str:
    return hashlib.sha256((_functions("billing.ledger") + _functions("billing.book")).encode()).hexdigest()


def _shared_is_behind() -> bool:
    labels = {app.label for app in apps.get_app_configs()}
    known = {(label, name) for label in labels for name in _on_disk(label)}
    applied = {(label, name) for label, name in _applied("public") if label in labels}
    if unknown := applied - known:
        raise NewerDatabase(
            f"The database was migrated by a newer release ({'.'.join(max(unknown))}). Upgrade Tollbook."
        )
    installed = _query("SELECT obj_description(to_regproc('public.ledger_create'), 'pg_proc')")[0][0]
    return applied != known or installed != _functions_digest()


def _migrate_shared() -> None:
    _query(_functions("billing.ledger"))  # the ledger's migrations use these
    executor = MigrationExecutor(connection)
    state = executor.migrate(executor.loader.graph.leaf_nodes())
    state.clear_delayed_apps_cache()
    emit_post_migrate_signal(0, False, connection.alias, apps=state.apps)
    _query(f"CREATE SCHEMA IF NOT EXISTS {TEMPLATE_SCHEMA}")
    _query(
        f"CREATE TABLE IF NOT EXISTS {TEMPLATE_SCHEMA}.django_migrations "
        "(LIKE public.django_migrations INCLUDING ALL)"
    )
    with _step(TEMPLATE_SCHEMA):
        _Ledgers().migrate(TEMPLATE_SCHEMA)
    _query(_functions("billing.book"))
    _query(f"COMMENT ON FUNCTION public.ledger_create IS '{_functions_digest()}'")


def _ledgers_behind() -> list[str]:
    if not _query("SELECT to_regclass('public.tenants_tenant')")[0][0]:
        return []
    wanted = len(_on_disk(LEDGER))
    schemas = (name for (name,) in _query("SELECT schema_name FROM public.tenants_tenant ORDER BY id"))
    found = []
    while some := list(islice(schemas, SCHEMAS_PER_QUERY)):
        counts = (f"SELECT '{s}', count(*) FROM {s}.django_migrations WHERE app = '{LEDGER}'" for s in some)
        found += [schema for schema, applied in _query(" UNION ALL ".join(counts)) if applied < wanted]
    return found


class _Ledgers:
    """The ledger's migrations, worked out once for any number of schemas."""

    def __init__(self) -> None:
        self.executor = MigrationExecutor(connection)
        graph = self.executor.loader.graph
        self.steps: list[tuple[Migration, ProjectState]] = []
        state = ProjectState()
        for key in graph.forwards_plan(graph.leaf_nodes(LEDGER)[0]):
            migration = self.executor.loader.get_migration(*key)
            if migration.app_label == LEDGER:
                state.apps  # noqa: B018 (rendered once, here, and then only copied)
                self.steps.append((migration, state))
            state = migration.mutate_state(state)

    def migrate(self, schema: str) -> None:
        applied = _applied(schema)
        for migration, state in self.steps:
            if (LEDGER, migration.name) not in applied:
                self.executor.apply_migration(state.clone(), migration)
