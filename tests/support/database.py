"""A real cluster, with real commits. Child processes find it through TOLLBOOK_DATA_DIR."""

import pytest
from django.apps import apps
from django.conf import settings
from django.core.management import call_command
from django.db import connection, connections

from tollbook.local.postgres import Cluster

KEPT_TABLES = {"auth_permission", "billing_catalogversion", "django_content_type"}


@pytest.fixture(scope="session")
def cluster(django_db_blocker):
    cluster = Cluster(settings.DATA_DIR / "postgres")
    cluster.create()
    cluster.start()
    django_db_blocker.unblock()
    try:
        call_command("migrate", verbosity=0)
        yield cluster
    finally:
        connections.close_all()
        cluster.stop()


@pytest.fixture
def database(cluster):
    """An empty installation. Use this in place of pytest-django's `db`, which knows nothing of schemas."""
    connection.close_if_unusable_or_obsolete()
    empty_database()
    return cluster


def empty_database():
    models = apps.get_models(include_auto_created=True)
    tables = {m._meta.db_table for m in models if m._meta.app_label != "ledger" and m._meta.managed}
    with connection.cursor() as cursor:
        cursor.execute("SELECT schema_name FROM tenants_tenant")
        drops = [f"DROP SCHEMA IF EXISTS {name} CASCADE" for (name,) in cursor.fetchall()]
        cursor.execute(
            ";".join([*drops, *(f"DELETE FROM {table}" for table in sorted(tables - KEPT_TABLES))])
        )
