"""Calls and pages for a tenant with ten million rows, beside a new one. It needs about 20 GB of disk."""

import argparse
from typing import Any

from benchmarks import gateway, pages, provider
from benchmarks.harness import PLENTY, funded_keys, scratch, up


def compare_calls(run: gateway.Run, tenant: Any) -> None:
    from billing import book
    from tenants.models import ApiKey

    book.apply_one(book.TopUp(tenant_id=tenant.pk, req_id="top_calls", credits=PLENTY))
    tenant.budgets.all().delete()  # the new tenant has none
    keys = {
        "Empty ledger": funded_keys("new", 1),
        "Full ledger": [ApiKey.issue(tenant=tenant, name="load")[1]],
    }
    figures = run.compare("Plain calls", {name: run.door("plain", key) for name, key in keys.items()}, 64)
    gateway.ratio(figures, "Full ledger", "Empty ledger", 0.9)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    quick = parser.parse_args().quick
    rows, tenants, times, seconds = (20_000, 10, 2, 1) if quick else (10_000_000, 1000, 20, 10)
    with scratch() as folder, provider.nginx(folder) as mock, up(folder) as tollbook:
        tenant = pages.run(tollbook.url, rows, tenants, times)
        compare_calls(gateway.Run(tollbook, mock, {}, seconds, rounds=3), tenant)


if __name__ == "__main__":
    main()
