"""Every page, the tenant's and the admin's, over HTTP: with 10,000 rows in one tenant, and then with many more.

python -m benchmarks.pages [--quick] [--rows N] [--tenants N]

The limit is on the 95th percentile. Growth compares medians, which noise moves less.
"""

import argparse
import statistics
import time
from contextlib import closing
from datetime import timedelta
from http.client import HTTPConnection
from typing import Any
from urllib.parse import urlsplit

from benchmarks.harness import report, scratch, up, wait_for_calm
from benchmarks.reports import GROWTH, PAGE_MS, SMALL_ROWS

ACTIVITY = [
    *(f"by={by}" for by in ("model", "upstream", "key", "user", "tag", "status", "kind", "day", "purchase")),
    *("model=gpt-4o", "model=unused", "user=user-0", "user=user-4321", "tag=env=prod", "kind=top_up"),
    *("status=provider_error", "unpriced=true", "q=job_50", "before=5000", "by=model&user=user-0"),
]
ADMIN = [
    "?days=90",
    "margins",
    "usage?by=model",
    "rates/retune?credits_per_usd=150",
    "prices/model?provider=openai&model=gpt-4o",
]


def pages(tenant: Any) -> dict[str, str]:
    """Each sidebar link, and the costlier pages behind them. They are named without what differs by tenant."""
    from django.urls import reverse
    from django.utils import timezone

    from billing.admin.navigation import ADMIN_LINKS
    from billing.dashboard.navigation import TENANT_LINKS
    from billing.ledger import store
    from providers.models import Upstream

    upstream = Upstream.objects.get(name="openai").pk
    root, key, today = f"/t/{tenant.slug}/", tenant.keys.first().pk, timezone.localdate()
    (job,) = store.select(tenant.pk, "kind = 'settlement'", limit=1, newest_first=True)
    paths = [
        *(reverse(link.url_name, args=[tenant.slug]) for link in TENANT_LINKS),
        *(f"{root}activity?{query}" for query in ACTIVITY),
        f"{root}activity?key={key}&since={today - timedelta(days=6)}",
        f"{root}?days=90",
        *(f"{root}statements/{day:%Y-%m}" for day in (today, today.replace(day=1) - timedelta(days=1))),
        f"{root}records/{job.req_id}",
        "/t/",
        *(reverse(link.url_name) for link in ADMIN_LINKS),
        *(f"/admin/{page}" for page in [*ADMIN, f"tenants/{tenant.slug}/", f"upstreams/{upstream}/"]),
    ]
    return {path.replace(tenant.slug, "…").replace(key, "…").replace(job.req_id, "…"): path for path in paths}


def busy_tenant(name: str, rows: int) -> Any:
    from benchmarks.seed import seed_tenants
    from billing import book

    (tenant,) = seed_tenants(1, rows, prefix=name)
    book.tend(tenant.pk)  # or beat would be drawing its lots while pages are timed
    for scope in ({}, {"key": tenant.keys.first()}, {"user": "user-0"}):
        tenant.budgets.create(period="month", credits=10**9, **scope)
    return tenant


def time_pages(url: str, tenant: Any, times: int) -> dict[str, list[float]]:
    """Milliseconds for each page, as an operator, who is shown the most. One more round warms the caches."""
    from django.contrib.auth.models import User
    from django.test import Client

    client = Client()
    client.force_login(User.objects.get_or_create(username="operator", is_superuser=True)[0])
    headers = {"cookie": f"sessionid={client.cookies['sessionid'].value}"}
    paths = pages(tenant)
    wait_for_calm()
    taken: dict[str, list[float]] = {name: [] for name in paths}
    with closing(HTTPConnection(urlsplit(url).netloc)) as server:
        for _ in range(times + 1):
            for name, path in paths.items():
                began = time.perf_counter()
                server.request("GET", path, headers=headers)
                reply = server.getresponse()
                reply.read()
                taken[name].append(1000 * (time.perf_counter() - began))
                if reply.status != 200:
                    raise SystemExit(f"{path} answered {reply.status}.")
    return {name: milliseconds[1:] for name, milliseconds in taken.items()}


def run(url: str, rows: int, tenants: int, times: int) -> Any:
    """Returns the large tenant."""
    from benchmarks.seed import seed_tenants
    from providers.models import Upstream

    for provider in ("openai", "anthropic", "gemini"):
        Upstream.objects.create(name=provider, provider=provider, credential="never used")
    seed_tenants(tenants, 100)
    small = time_pages(url, busy_tenant("small", SMALL_ROWS), times)
    tenant = busy_tenant("large", rows)
    large = time_pages(url, tenant, times)

    print(f"With {rows:,} rows in one of {tenants + 2:,} tenants; growth is from {SMALL_ROWS:,} rows.")
    for name, taken in large.items():
        p95 = statistics.quantiles(taken, n=20, method="inclusive")[-1]
        median, growth = statistics.median(taken), statistics.median(taken) / statistics.median(small[name])
        figure = f"p95 {p95:.0f} ms, median {median:.0f} ms, growth {growth:.2f}×"
        report(name, figure, f"{PAGE_MS} ms and {GROWTH}×", p95 <= PAGE_MS and growth <= GROWTH)
    return tenant


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--rows", type=int, default=1_000_000, help="in the large tenant's ledger")
    parser.add_argument("--tenants", type=int, default=1000)
    options = parser.parse_args()
    with scratch() as folder, up(folder, workers=1) as installation:
        run(installation.url, *((20_000, 10, 3) if options.quick else (options.rows, options.tenants, 20)))


if __name__ == "__main__":
    main()
