"""A later release's ledger migration, over schemas that were copied from the template."""

import importlib
import io
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files

import pytest
from django.core.management import CommandError, call_command
from django.db import connection
from django.test.utils import CaptureQueriesContext

from billing import schema
from billing.ledger import store
from tests.support.books import TenantFactory, problems, top_up

LATER = """
from django.db import migrations, models

class Migration(migrations.Migration):
    dependencies = [("ledger", "0002_append_only")]
    operations = [
        migrations.AddField("entry", "region", models.TextField(null=True)),
        migrations.RenameIndex("entry", old_name="entry_ts", new_name="entry_time"),
    ]
"""


@pytest.fixture
def tenants(database):
    return [TenantFactory(credits=10) for _ in range(4)]


@pytest.fixture
def later_release(tenants, settings, tmp_path, monkeypatch):
    shutil.copytree(files("billing.ledger.migrations"), tmp_path / "later_ledger")
    (tmp_path / "later_ledger" / "0003_region.py").write_text(LATER)
    monkeypatch.syspath_prepend(tmp_path)
    settings.MIGRATION_MODULES = {"ledger": "later_ledger"}
    yield
    for name in [name for name in sys.modules if name.startswith("later_ledger")]:
        del sys.modules[name]
    importlib.invalidate_caches()
    connection.cursor().execute(
        """
        ALTER TABLE ledger_template.ledger_entry DROP COLUMN IF EXISTS region;
        ALTER INDEX IF EXISTS ledger_template.entry_time RENAME TO entry_ts;
        DELETE FROM ledger_template.django_migrations WHERE name = '0003_region';
        DELETE FROM public.django_migrations WHERE name = '0003_region'
        """
    )


def has_the_new_shape(tenant):
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT to_regclass(%s) IS NOT NULL AND EXISTS "
            "(SELECT FROM pg_attribute WHERE attrelid = %s::regclass AND attname = 'region')",
            [f"{tenant.schema_name}.entry_time", store.table(tenant.pk)],
        )
        return cursor.fetchone()[0]


def test_a_migration_resumes_after_a_failure_inside_one_schema(tenants, later_release):
    names = [tenant.schema_name for tenant in tenants]
    connection.cursor().execute(f"CREATE TABLE {names[2]}.entry_time ()")  # in the second operation's way
    with pytest.raises(Exception, match="already exists"):
        list(schema.migrate())
    connection.cursor().execute(f"DROP TABLE {names[2]}.entry_time")

    with pytest.raises(CommandError, match="behind: 2"):
        call_command("migrate", check=True)
    assert list(schema.migrate()) == names[2:]

    for tenant in [*tenants, TenantFactory()]:
        assert has_the_new_shape(tenant)
        top_up(tenant, 1)
        assert problems(tenant) == []
    assert schema.behind() == []


def test_two_runs_at_once_migrate_each_schema_once(tenants, later_release):
    def run(_):
        try:
            call_command("migrate", stdout=io.StringIO())
        finally:
            connection.close()

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(run, range(2)))

    assert all(map(has_the_new_shape, tenants))
    with connection.cursor() as cursor:
        cursor.execute(
            f"SELECT count(*) FROM {tenants[0].schema_name}.django_migrations WHERE name ~ 'region'"
        )
        assert cursor.fetchone() == (1,)


def test_a_migration_leaves_no_search_path_behind_for_a_pooler_to_pass_on(tenants, later_release):
    for _ in schema.migrate():
        assert connection.connection.execute("SHOW search_path").fetchone() == ("public",)


def test_an_older_release_refuses_a_newer_database(tenants, later_release, settings):
    list(schema.migrate())
    settings.MIGRATION_MODULES = {}

    with pytest.raises(CommandError, match=r"newer release \(ledger.0003_region\)"):
        call_command("migrate")


def test_more_tenants_cost_a_current_database_no_more_queries(tenants):
    def queries():
        with CaptureQueriesContext(connection) as captured:
            assert list(schema.migrate()) == []
        return len(captured)

    before = queries()
    TenantFactory.create_batch(5)

    assert queries() == before
