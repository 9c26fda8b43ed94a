"""Reconciliation of a file with a line for each request, by id and by day, and the booking of its repairs.

python -m benchmarks.reconcile [--quick] [--rows N]
"""

import argparse
import time
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from benchmarks.harness import report, scratch
from benchmarks.monthend import database_alone, timed

ROWS_A_SECOND = 50_000
# In no order, as nothing promises that a provider's is ours. A floor was billed at half its estimate.
LINES = """
    COPY (
        SELECT {ids} to_json(started_at) #>> '{{}}' AS date, model, coalesce(cost_usd, 0.001) AS amount
        FROM {table} WHERE kind IN ('call', 'settlement') ORDER BY md5(req_id)
    ) TO STDOUT WITH CSV HEADER
"""


def write_file(path: Path, tenant: Any, with_ids: bool) -> None:
    from django.db import connection

    from billing.ledger import store

    query = LINES.format(ids="provider_request_id AS request_id," * with_ids, table=store.table(tenant.pk))
    with connection.cursor() as cursor, cursor.copy(query) as copy, path.open("wb") as file:
        file.writelines(copy)


def time_comparison(path: Path, work: str) -> Any:
    from billing.reports.reconciliation import Options
    from billing.services.reconciliation import reconcile

    process, cpu_began = psutil.Process(), time.process_time()
    sizes = [process.memory_info().rss]

    def stage(*about: object) -> Any:
        return lambda done: sizes.append(process.memory_info().rss)

    with path.open("rb") as file:
        run, seconds = timed(partial(reconcile, file, "openai", Options(), actor="benchmark", stage=stage))
    assert run.comparison and run.comparison["causes"].keys() <= {"floors", "rounding"}, run.comparison
    lines, cpu_seconds = run.comparison["lines"], time.process_time() - cpu_began
    figure = (
        f"{lines / seconds:,.0f} lines/s against as many rows ({1e6 * cpu_seconds / lines:.1f} µs each in Python), "
        f"{(max(sizes) - sizes[0]) / 2**20:.0f} MiB more for {lines:,}"
    )
    report(work, figure, f"{ROWS_A_SECOND:,}/s", lines / seconds >= ROWS_A_SECOND)
    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--rows", type=int, default=500_000)
    options = parser.parse_args()
    with scratch() as folder, database_alone(folder):
        from benchmarks.seed import seed_tenants
        from billing import book
        from billing.services.reconciliation import book_repairs
        from providers.models import Upstream
        from providers.prices import PriceHistory

        Upstream.objects.create(name="openai", provider="openai")
        PriceHistory.load()
        rows = 50_000 if options.quick else options.rows
        (tenant,) = seed_tenants(1, rows, provider="openai", provider_ids=True)
        book.tend(tenant.pk)
        for with_ids, work in ((False, "reconcile by day and model"), (True, "reconcile by request")):
            write_file(folder / "invoice.csv", tenant, with_ids)
            run = time_comparison(folder / "invoice.csv", work)
        booked, seconds = timed(partial(book_repairs, run, actor="benchmark"))
        print(f"Booked {booked:,} repairs at {booked / seconds:,.0f} a second.")


if __name__ == "__main__":
    main()
