"""How long people wait: for `tollbook up`, for a reading command's first output, and for a large migration."""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.harness import funded_keys, report, running, scratch, up, wait_for_calm

FIRST_START_SECONDS, LATER_START_SECONDS, FIRST_OUTPUT_SECONDS = 15, 5, 1
READING = ["--help", "top", "export", "jobs", "prices list", "verify", "doctor", "migrate --check"]
TOLLBOOK = [sys.executable, "-m", "tollbook"]

LATER_MIGRATION = """
from django.db import migrations, models

class Migration(migrations.Migration):
    dependencies = [("ledger", "{last}")]
    operations = [migrations.AddField("entry", "region", models.TextField(null=True))]
"""
LATER_SETTINGS = 'from tollbook.settings import *\nMIGRATION_MODULES = {"ledger": "later_ledger"}'


def first_output_seconds(command: str) -> float:
    began = time.perf_counter()
    with subprocess.Popen([*TOLLBOOK, *command.split()], stdout=subprocess.PIPE) as process:
        assert process.stdout
        process.stdout.read(1)
        seconds = time.perf_counter() - began
        process.communicate()
    if process.returncode:
        raise SystemExit(f"`tollbook {command}` failed.")
    return seconds


def time_commands(situation: str, commands: list[str], runs: int) -> None:
    wait_for_calm()
    for command in commands:
        seconds = statistics.median(first_output_seconds(command) for _ in range(runs))
        met = seconds <= FIRST_OUTPUT_SECONDS
        report(
            f"{command}, {situation}", f"first output in {seconds:.2f} s", f"{FIRST_OUTPUT_SECONDS} s", met
        )


def later_release(folder: Path) -> dict[str, str]:
    """An environment in which Tollbook has one more migration, which adds a column to every ledger."""
    from billing.ledger import migrations

    ledger = shutil.copytree(migrations.__path__[0], folder / "later_ledger")
    last = max(path.stem for path in ledger.glob("0*.py"))
    (ledger / "9999_region.py").write_text(LATER_MIGRATION.format(last=last))
    (folder / "later_settings.py").write_text(LATER_SETTINGS)
    return os.environ | {"PYTHONPATH": str(folder), "DJANGO_SETTINGS_MODULE": "later_settings"}


def time_migration(folder: Path, tenants: int) -> None:
    """Kill it half way, and run it again."""
    later, began = later_release(folder), time.perf_counter()
    with subprocess.Popen([*TOLLBOOK, "migrate"], env=later, stdout=subprocess.PIPE) as first:
        assert first.stdout
        for _ in range(tenants // 2):
            first.stdout.readline()
        first.kill()
    resumed = subprocess.check_output([*TOLLBOOK, "migrate"], env=later).count(b"Migrated")
    seconds = time.perf_counter() - began
    with running([*TOLLBOOK, "migrate", "--check"], folder / "check.log", env=later) as check:
        whole = check.wait() == 0
    figure = f"{seconds:.1f} s; killed half way, it had {resumed:,} left"
    report(f"migrate, {tenants:,} schemas", figure, "resumes", whole and 0 < resumed < tenants)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="40 tenants, and one run of each command")
    tenants, runs = (40, 1) if parser.parse_args().quick else (1000, 3)

    def report_start(work: str, seconds: float, target: int) -> None:
        report(work, f"ready in {seconds:.1f} s", f"{target} s", seconds <= target)

    with scratch() as folder:
        with up(folder) as installation:
            report_start("up, the first time", installation.ready_seconds, FIRST_START_SECONDS)
            funded_keys("first", 10)
            time_commands("10 tenants", READING, runs)
        time_commands("with `up` stopped", ["top"], runs)
        with up(folder) as installation:
            from django.db import connection

            report_start("up, later", installation.ready_seconds, LATER_START_SECONDS)
            connection.close()
            funded_keys("more", tenants - 10)
        with up(folder) as installation:
            report_start(f"up, {tenants:,} tenants", installation.ready_seconds, LATER_START_SECONDS)
            time_commands(f"{tenants:,} tenants", READING[1:], 1)
            time_migration(folder, tenants)


if __name__ == "__main__":
    main()
