"""Signed webhooks a second from one worker, to endpoints that answer at once, and beside some that never do."""

import argparse
import os
import socket
import time
from datetime import datetime

from benchmarks import harness, provider

TARGET = 200
HANGING = 50


def subscribed(prefix: str, count: int, url: str) -> list[int]:
    """New tenants, each with one webhook."""
    from billing.services import alerts, tenants

    made = [tenants.create_tenant(slug=f"{prefix}-{n}", name=prefix, actor="benchmark") for n in range(count)]
    for tenant in made:
        alerts.subscribe(tenant, channel="webhook", address=url, actor="benchmark")
    return [tenant.pk for tenant in made]


def raise_alerts(tenant_ids: list[int], each: int) -> None:
    from billing import outbox
    from billing.models import Event

    data = {"balance": "1", "available": "1", "threshold": "2"}
    outbox.write([outbox.Notice(Event.BALANCE_LOW, pk, data) for _ in range(each) for pk in tenant_ids])


def measure(work: str, tenant_ids: list[int], total: int) -> None:
    """From the first recorded attempt to the last, so that the wait for a tick does not count."""
    from billing.models import Delivery, Subscription

    theirs = list(Subscription.objects.filter(tenant_id__in=tenant_ids))
    before = Delivery.objects.values_list("pk", flat=True).first() or 0
    new = Delivery.objects.filter(subscription__in=theirs, pk__gt=before)
    raise_alerts(tenant_ids, total // len(tenant_ids))
    while new.filter(due_at__isnull=False, failures=0).exists():
        time.sleep(0.5)
    sent = new.filter(state="delivered").values_list("attempts", flat=True)
    times = sorted(datetime.fromisoformat(attempts[0]["at"]) for attempts in sent)
    rate = len(times) / (times[-1] - times[0]).total_seconds()
    figure = f"{rate:,.0f} a second; {len(times):,} of {total:,} delivered"
    harness.report(work, figure, f"{TARGET} a second", rate >= TARGET and len(times) == total)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    total = 1000 if parser.parse_args().quick else 20_000
    os.environ["TOLLBOOK_WEBHOOK_ALLOWED_NETWORKS"] = "127.0.0.1"
    with (
        harness.scratch() as folder,
        provider.nginx(folder) as url,
        socket.create_server(("127.0.0.1", 0), backlog=1024) as silent,
        harness.up(folder, workers=1),
    ):
        healthy = subscribed("healthy", 20, f"{url}/plain/hook")
        hanging = subscribed("hanging", HANGING, f"http://127.0.0.1:{silent.getsockname()[1]}/hook")
        measure("Webhooks to one endpoint", healthy[:1], total)
        measure(f"Webhooks to {len(healthy)} endpoints", healthy, total)
        raise_alerts(hanging, total // HANGING)
        measure(f"The same, while {HANGING} others hang", healthy, total)


if __name__ == "__main__":
    main()
