"""A statement, the close, an outage's refund and `verify`. Exports are timed in benchmarks.reports.

python -m benchmarks.monthend [--quick] [--rows N] [--tenants N]
"""

import argparse
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

import django
import psutil

from benchmarks.harness import report, scratch


@contextmanager
def database_alone(folder: Path) -> Iterator[None]:
    """With no worker, so that what a worker would have done beforehand can be timed too."""
    os.environ.update(TOLLBOOK_DATA_DIR=str(folder / "data"), DJANGO_SETTINGS_MODULE="tollbook.settings")
    django.setup()
    from django.conf import settings
    from django.core.management import call_command

    from tollbook.local.postgres import Cluster

    cluster = Cluster(settings.CLUSTER_DIR)
    cluster.create()
    with cluster.borrowed():
        call_command("migrate", verbosity=0)
        yield


def timed[T](work: Callable[[], T]) -> tuple[T, float]:
    began = time.perf_counter()
    return work(), time.perf_counter() - began


def time_statement(tenant: Any, rows: int) -> None:
    from benchmarks.seed import seed
    from billing.reports import months, statements

    month = months.current()
    _, seconds = timed(months.tick)
    print(f"A worker sums {rows / seconds:,.0f} rows a second for statements.")
    seed(tenant, months.MAX_ROWS_BEHIND, days=0)
    statement, seconds = timed(lambda: statements.statement(tenant, month))
    figure = f"{seconds:.3f} s for {statement.rows:,} rows, {months.MAX_ROWS_BEHIND:,} not yet summed"
    report("a statement", figure, "1 s", seconds <= 1)


def time_verify(tenant: Any) -> None:
    from billing import book
    from billing.management.commands.verify import verifier

    book.tend(tenant.pk)
    rows, sizes = list[int](), list[float]()

    def progress(count: int) -> None:
        rows.append(count)
        sizes.append(psutil.Process().memory_info().rss / 2**20)

    with verifier(progress) as problems_of:
        problems, seconds = timed(lambda: problems_of(tenant.pk))
    assert not problems, problems
    figure = f"{sum(rows) / seconds:,.0f} rows/s, {max(sizes) - sizes[2]:.0f} MiB more after two batches"
    report("verify", figure, "50,000 rows/s", sum(rows) / seconds >= 50_000)


def time_outage(tenant: Any) -> None:
    from django.utils import timezone

    from billing.reports.outages import Outage
    from billing.services import refunds

    outage = Outage(since=timezone.now() - timedelta(days=32), until=timezone.now(), tenant=tenant)
    order, seconds = timed(
        lambda: refunds.refund_outage(outage, reason="Outage", idempotency_key="1", actor="me")
    )
    print(f"An outage's {order.floors:,} floors are found and refunded in {seconds:.2f} s.")


def time_close(tenants: int) -> None:
    from benchmarks.seed import seed_tenants
    from billing.reports import close, months

    seed_tenants(tenants, 20, days=0)
    for state in ("no worker has run", "workers have kept up"):
        closed, seconds = timed(lambda: close.close(months.current()))
        assert closed.balanced
        report(
            f"the close, if {state}",
            f"{seconds:.2f} s for {len(closed.by_tenant):,} tenants",
            "10 s",
            seconds <= 10,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--tenants", type=int, default=1000)
    options = parser.parse_args()
    rows, tenants = (20_000, 20) if options.quick else (options.rows, options.tenants)
    with scratch() as folder, database_alone(folder):
        from django.utils import timezone

        from benchmarks.seed import seed_tenants

        (large,) = seed_tenants(1, rows, prefix="large", days=timezone.now().day - 1)  # all in this month
        time_statement(large, rows)
        time_verify(large)
        time_outage(large)
        time_close(tenants)


if __name__ == "__main__":
    main()
