"""The figures behind the pages, the rollups' upkeep, `top` and exports, on a small and a large ledger.

python -m benchmarks.reports [--quick] [--rows N] [--tenants N]
"""

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from typing import Any

import psutil

from benchmarks.harness import report, scratch, up

SMALL_ROWS = 10_000
PAGE_MS = 100
GROWTH = 1.5
EXPORT_ROWS = 200_000


def milliseconds(work: Callable[[], object], times: int = 20) -> float:
    """The 95th percentile, after one run that warms the caches."""
    taken = []
    for _ in range(times + 1):
        began = time.perf_counter()
        work()
        taken.append(1000 * (time.perf_counter() - began))
    return statistics.quantiles(taken[1:], n=20, method="inclusive")[-1]


def tenant_figures() -> dict[str, Callable[[Any], object]]:
    from msgspec.structs import replace

    from billing import reports
    from providers.outcomes import Unpriced

    month = reports.Filters.last_days(30)

    def overview(tenant: Any) -> None:
        reports.runway(tenant, reports.balance(tenant).available)
        reports.usage(tenant, month, ("day", "model"))
        reports.purchases(tenant, month)

    def activity(tenant: Any, by: str = "model", **filters: Any) -> None:
        reports.usage(tenant, replace(month, **filters), by, limit=25)
        for row in reports.ledger_page(tenant, replace(month, **filters)).rows:
            reports.row_json(row, sees_cost=True)

    return {
        "overview": overview,
        "activity": activity,
        "activity by end user": partial(activity, by="user"),
        "activity by tag": partial(activity, by="tag"),
        "activity of a rare end user": partial(activity, user="user-4321"),
        "activity of a common tag": partial(activity, tags=("env=prod",)),
        "activity of a rare user and a tag": partial(activity, user="user-4321", tags=("env=prod",)),
        "activity of one model by end user": partial(activity, by="user", model="gpt-4o"),
        "activity of an unused model": partial(activity, model="unused"),
        "top-ups": partial(activity, kind="top_up"),
        "unpriced rows": partial(activity, unpriced=tuple(Unpriced)),
        "search for a job": partial(activity, q="job_5000"),
    }


def operator_figures() -> dict[str, Callable[[], object]]:
    from billing import reports
    from billing.models import Rate

    month = reports.Filters.last_days(30)
    return {
        "margins": lambda: reports.margins(month),
        "margins by tenant": lambda: reports.tenant_margins(month),
        "what needs attention": reports.attention,
        "everyone's usage by model": lambda: reports.usage(None, month),
        "a rate's rehearsal": lambda: reports.rehearse(Rate(credits_per_usd=Decimal(150))),
    }


def calls_a_second(tenant: Any) -> float:
    """Through the book alone, where a long ledger would show most."""
    from billing import book
    from billing.ids import new_id
    from providers.outcomes import Cost, Item, Outcome, PriceStamp, Quote, Status

    usd = Decimal("0.0001")
    quote = Quote(hold_usd=usd, estimate_usd=usd, stamp=PriceStamp("", 0, tenant.created_at))
    outcome = Outcome(status=Status.SUCCEEDED, cost=Cost(items=[Item("reported_cost", Decimal(1), usd)]))
    began = time.perf_counter()
    for _ in range(20):
        ids = [{"tenant_id": tenant.pk, "req_id": new_id()} for _ in range(50)]
        book.apply([book.Reserve(caller=book.Caller(), quote=quote, **call) for call in ids])
        book.apply([book.Settle(outcome=outcome, **call) for call in ids])
    return 1000 / (time.perf_counter() - began)


def time_calls(large: Any, rows: int) -> None:
    from benchmarks.seed import seed_tenants

    (empty,) = seed_tenants(1, 10, prefix="empty")
    turns = [(calls_a_second(empty), calls_a_second(large)) for _ in range(9)]
    on_empty, on_large = map(statistics.median, zip(*turns, strict=True))
    figure = f"{on_large:,.0f}/s after {rows:,} rows, {on_empty:,.0f}/s after none"
    report("calls through the book", figure, "within 10%", on_large >= 0.9 * on_empty)


def time_exports(tenant: Any) -> None:
    from billing.reports import Filters, exports, pages

    for format in exports.CONTENT_TYPES:
        rows, sizes, began = list[int](), [], time.perf_counter()
        for _ in exports.ledger(tenant, Filters(), format, True, rows.append):
            sizes.append(psutil.Process().memory_info().rss / 2**20)
            if len(rows) * pages.BATCH_ROWS >= EXPORT_ROWS:
                break
        pace, growth = sum(rows) / (time.perf_counter() - began), max(sizes) - sizes[2]
        figure = f"{pace:,.0f} rows/s, {growth:.0f} MiB more after two batches"
        report(f"export as {format}", figure, "50,000 rows/s", pace >= 50_000)


def time_top(slug: str, *options: str) -> None:
    began = time.perf_counter()
    command = [sys.executable, "-m", "tollbook", "top", "--tenant", slug, *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as top:
        assert top.stdout
        top.stdout.readline()
        first = time.perf_counter() - began
        top.stdout.read()
    figure = f"first output in {first:.2f} s, all in {time.perf_counter() - began:.2f} s"
    report(" ".join(["top", *options]), figure, "first in 1 s", first <= 1 and not top.returncode)


def run(rows: int, tenants: int) -> None:
    from benchmarks.seed import seed_tenants
    from billing.reports import rollups

    (small,) = seed_tenants(1, SMALL_ROWS, prefix="small")
    alone_ms = milliseconds(rollups.tick, times=200)
    (large,) = seed_tenants(1, rows, prefix="large")
    seed_tenants(tenants, 100)

    for name, figures in tenant_figures().items():
        small_ms, large_ms = (milliseconds(partial(figures, tenant)) for tenant in (small, large))
        figure = f"{large_ms:.0f} ms with {rows:,} rows, {small_ms:.0f} ms with {SMALL_ROWS:,}"
        report(name, figure, f"{PAGE_MS} ms and {GROWTH}×", large_ms <= min(PAGE_MS, GROWTH * small_ms))
    for name, figures in operator_figures().items():
        taken_ms = milliseconds(figures, times=5)
        report(name, f"{taken_ms:.0f} ms with {tenants:,} more tenants", f"{PAGE_MS} ms", taken_ms <= PAGE_MS)
    many_ms = milliseconds(rollups.tick, times=200)
    figure = f"{many_ms:.2f} ms with {tenants:,} more tenants, {alone_ms:.2f} ms with one"
    report("an idle rollup tick", figure, "no slower", many_ms <= GROWTH * alone_ms)
    time_calls(large, rows)
    time_exports(large)
    time_top(large.slug)
    time_top(large.slug, "--no-percentiles")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument(
        "--rows",
        type=int,
        default=1_000_000,
        help="in the large ledger; ten million take about ten minutes to seed",
    )
    parser.add_argument("--tenants", type=int, default=1000)
    options = parser.parse_args()
    with scratch() as folder, up(folder):
        run(*((20_000, 10) if options.quick else (options.rows, options.tenants)))


if __name__ == "__main__":
    main()
