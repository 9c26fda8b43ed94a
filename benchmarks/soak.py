"""Memory and throughput over a long run of plain calls and streams. Needs nginx and wrk."""

import argparse
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil

from benchmarks import provider
from benchmarks.harness import Installation, funded_keys, report, scratch, up, wait_until
from benchmarks.load import Door, load

SAMPLES = 30
COLUMNS = ("minute", "calls/s", "p99 ms", "errors", "gateway MiB", "all MiB", "open files", "database MiB")


def footprint(tollbook: Installation) -> tuple[float, int]:
    """Resident MiB and open files of all processes but PostgreSQL's, whose buffers fill by design."""
    mib, files = 0.0, 0
    for child in psutil.Process(tollbook.process.pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if child.name() != "postgres":
                mib, files = mib + child.memory_info().rss / 2**20, files + child.num_fds()
    return mib, files


def soak(tollbook: Installation, mock: str, samples: int, seconds: int) -> list[dict[str, float]]:
    from providers.models import Upstream
    from tollbook import database

    keys, doors = funded_keys("soak", 10), []
    for kind in "plain", "stream":
        Upstream.objects.create(name=kind, provider="openai", base_url=f"{mock}/{kind}", credential="mock")
        doors.append(Door([f"{tollbook.url}/p/{kind}/v1/chat/completions"], keys, stream=kind == "stream"))
    print("".join(f"{name:>14}" for name in COLUMNS))
    lines, began = [], time.monotonic()
    for _ in range(samples):
        with ThreadPoolExecutor() as threads:
            results = list(threads.map(lambda door: load(door, 32, seconds), doors))
        for door in doors:
            door.read_one()
        figures = [
            (time.monotonic() - began) / 60,
            sum(result.per_second for result in results),
            max(result.p99_ms for result in results),
            sum(result.errors for result in results),
            tollbook.worker_mib(),
            *footprint(tollbook),
            database.value("SELECT pg_database_size(current_database())") / 2**20,
        ]
        print(f"{figures[0]:>14.1f}" + "".join(f"{figure:>14,.0f}" for figure in figures[1:]), flush=True)
        lines.append(dict(zip(COLUMNS, figures, strict=True)))
    return lines


def judge(lines: list[dict[str, float]]) -> None:
    """The last fifth of the run against the second. The first is for warming up."""
    fifth = len(lines) // 5
    for column, target, holds in (
        ("calls/s", "0.9× or more", lambda ratio: ratio >= 0.9),
        ("gateway MiB", "1.1× or less", lambda ratio: ratio <= 1.1),
        ("all MiB", "1.1× or less", lambda ratio: ratio <= 1.1),
    ):
        early, late = (
            statistics.median(line[column] for line in part)
            for part in (lines[fifth : 2 * fifth], lines[-fifth:])
        )
        figure = f"{late:,.0f} against {early:,.0f}: {late / early:.2f}×"
        report(f"{column}, late against early", figure, target, holds(late / early))
    errors = sum(line["errors"] for line in lines)
    report("Errors", f"{errors:,.0f}", "0", not errors)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--quick", action="store_true", help="a smoke run")
    options = parser.parse_args()
    samples, seconds = (5, 2) if options.quick else (SAMPLES, max(1, round(options.minutes * 60 / SAMPLES)))
    with scratch() as folder, provider.nginx(folder) as mock, up(folder) as tollbook:
        from billing.models import Reservation

        judge(soak(tollbook, mock, samples, seconds))
        wait_until(lambda: not Reservation.objects.exists(), "the last calls to settle")
        tollbook.verify()


if __name__ == "__main__":
    main()
