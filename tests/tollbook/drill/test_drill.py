import csv
import re
import socket
import subprocess
import sys
from pkgutil import resolve_name

import psutil
import pytest
from django.conf import settings

from tests.support.installation import ROOT
from tollbook.drill import patches
from tollbook.drill.books import Check
from tollbook.drill.faults import FAULTS, plan


def drill(installation, *options, **variables):
    command = [sys.executable, "-m", "tollbook", "drill", *map(str, options)]
    return subprocess.run(command, env=installation.variables | variables, capture_output=True, text=True)


@pytest.mark.timeout(400)
def test_the_books_hold_through_every_kind_of_fault_and_the_real_installation_is_left_alone(
    installation, tmp_path
):
    kept = tmp_path / "Ana's drill, 2027"
    with socket.create_server(("127.0.0.1", 0)) as real:
        host, port = real.getsockname()
        done = drill(
            installation,
            *("--seed", 1, "--calls", 500, "--keep", kept),
            DATABASE_URL=f"postgresql://{host}:{port}/real",
            CELERY_BROKER_URL=f"redis://{host}:{port}",
            TOLLBOOK_PUBLIC_URL=f"http://{host}:{port}",
            PGHOSTADDR=host,
            PGPORT=str(port),
            HTTP_PROXY=f"http://{host}:{port}",
            GROQ_API_KEY="real",
        )
        real.setblocking(False)
        with pytest.raises(BlockingIOError):
            real.accept()

    assert done.returncode == 0, done.stdout + done.stderr
    assert set(re.findall(r"calls   (\S+-\S+)", done.stdout)) == set(FAULTS)
    assert done.stdout.count("\nok ") == len(Check)
    stories = {row["story"] for row in csv.DictReader((kept / "books.csv").read_text().splitlines())}
    assert {
        "Answered jobs",
        "Answered queued calls",
        "Answered streams",
        "Cut off by a kill",
        "Provider failed",
        "Refused",
    } <= stories
    assert not installation.folder.exists()
    assert "GROQ_API_KEY" not in (kept / "tollbook.log").read_text()
    assert not [p for p in psutil.process_iter(["cwd"]) if (p.info["cwd"] or "").startswith(str(kept))]


def test_it_fails_when_doubt_no_longer_pays_the_floor(installation):
    done = drill(installation, "--calls", 10, "--only", "provider-reset", "--without", "floor")

    assert done.returncode == 1
    assert re.findall(r"FAILED  (.*) \(", done.stdout) == [Check.BILLED], done.stdout + done.stderr


def test_it_will_not_run_in_a_folder_that_exists(installation, tmp_path):
    done = drill(installation, "--keep", tmp_path)

    assert (done.returncode, list(tmp_path.iterdir())) == (1, [])
    assert "Give --keep a new folder" in done.stderr


def test_a_seed_decides_the_faults():
    first, again, other = (plan(seed, list(FAULTS), 200, 1000) for seed in (1, 1, 2))

    assert first == again != other
    assert (len(first), {fault.name for fault in first[: len(FAULTS)]}) == (200, set(FAULTS))


def test_every_safeguard_is_still_where_the_drill_removes_it_and_the_script_tries_each(monkeypatch):
    monkeypatch.setattr(patches, "_replace", lambda target, value: resolve_name(target))
    monkeypatch.setitem(settings.DATABASES["default"], "OPTIONS", {})
    for remove in patches.SAFEGUARDS.values():
        remove()

    table = re.findall(r"^(\S+)  +(\S+)  +(.*)", (ROOT / "scripts/drill-safeguards").read_text(), re.M)
    assert {safeguard for safeguard, *_ in table} == set(patches.SAFEGUARDS)
    assert all(fault in FAULTS and any(c.startswith(check) for c in Check) for _, fault, check in table)
