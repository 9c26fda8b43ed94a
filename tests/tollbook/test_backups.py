import io
from zipfile import ZipFile

import pytest
from django.core.management import CommandError, call_command
from django.db import DatabaseError, connection

from billing.ledger import store
from providers.models import Upstream
from tests.support.books import TenantFactory, problems, reserve, settle
from tollbook import backups
from tollbook.local.secrets import new_secret


@pytest.fixture
def tenant(database):
    tenant = TenantFactory(credits=1000)
    settle(reserve(tenant), "0.25")
    Upstream.objects.create(name="openai", provider="openai", credential="sk-precious")
    return tenant


@pytest.fixture
def backup(tenant, tmp_path):
    call_command("backup", tmp_path / "books.backup", stdout=io.StringIO())
    return tmp_path / "books.backup"


def test_a_backup_restores_the_books_and_the_credentials_elsewhere(tenant, backup, installation):
    rows = store.rows(tenant.pk)
    assert backup.stat().st_mode & 0o777 == 0o600
    assert installation.run("migrate").returncode == 0  # as if it had been started once, and not used

    refused = installation.run("restore", backup, TOLLBOOK_ENCRYPTION_KEYS=new_secret())
    restored = installation.run("restore", backup)

    assert "TOLLBOOK_ENCRYPTION_KEYS lacks the key" in refused.stderr
    assert restored.returncode == 0, restored.stderr
    with installation.entered() as cluster:
        assert not cluster.running()
        with cluster.borrowed():
            assert store.rows(tenant.pk) == rows
            assert Upstream.objects.get().credential == "sk-precious"
            settle(reserve(tenant), "0.5")
            assert problems(tenant) == problems(TenantFactory(credits=1)) == []
            with pytest.raises(DatabaseError, match="append-only"), connection.cursor() as cursor:
                cursor.execute(f"DELETE FROM {store.table(tenant.pk)}")


def test_a_restore_never_overwrites_books(backup):
    with pytest.raises(CommandError, match="already holds data"):
        backups.restore(backup)


def test_a_damaged_or_cut_off_backup_is_refused(backup):
    whole = backup.read_bytes()

    backup.write_bytes(whole[:5000] + bytes([whole[5000] ^ 1]) + whole[5001:])
    with pytest.raises(CommandError, match="damaged"):
        backups.restore(backup)
    backup.write_bytes(whole[:-100])
    with pytest.raises(CommandError, match="not a whole backup"):
        backups.restore(backup)


def test_a_backup_replaces_only_a_backup_and_only_with_a_whole_one(backup, tmp_path, monkeypatch):
    notes = tmp_path / "notes.txt"
    notes.write_text("mine")
    with pytest.raises(CommandError, match="not a backup"):
        backups.write(notes)

    monkeypatch.setitem(connection.settings_dict, "NAME", "gone")
    with pytest.raises(CommandError, match="pg_dump failed"):
        backups.write(backup)

    assert notes.read_text() == "mine"
    assert ZipFile(backup).getinfo(backups.DUMP).file_size > 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["books.backup", "notes.txt"]
