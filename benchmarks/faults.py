"""How soon calls are answered once the database is back, and how fast the spool replays. Needs nginx and wrk."""

import argparse
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

import psutil

from benchmarks import provider
from benchmarks.harness import funded_keys, report, scratch, up, wait_until
from benchmarks.load import Door, load

SILENT_SECONDS = 7  # longer than the gateway's patience
IN_A_ROW = 10  # on new connections, so that every gateway process is likely to have had one


def crash(processes: list[psutil.Process]) -> None:
    from tollbook.drill.site import kill

    kill(processes)


def fall_silent(processes: list[psutil.Process]) -> None:
    for process in processes:
        process.suspend()
    time.sleep(SILENT_SECONDS)
    for process in processes:
        process.resume()


def seconds_to_resume(outside: Door, fault: Callable[[list[psutil.Process]], None]) -> float:
    """From the moment that the database answers to the first of a run of answered calls."""
    from django.conf import settings

    from tollbook.drill.site import family
    from tollbook.local.postgres import Cluster

    cluster = Cluster(settings.CLUSTER_DIR)
    fault(family(psutil.Process(cluster.pid)))
    wait_until(cluster.answers, "PostgreSQL")
    back_at, answered = time.monotonic(), list[float]()

    def steady() -> bool:
        try:
            outside.read_one()
            answered.append(time.monotonic())
        except OSError:
            answered.clear()
        return len(answered) == IN_A_ROW

    wait_until(steady, "calls to be answered")
    return answered[0] - back_at


def resumption(url: str, rounds: int) -> None:
    from django.db import connection

    from tenants.models import Tenant

    outside, exempt = (Door([url], funded_keys(name, 2)) for name in ("outside", "exempt"))
    Tenant.objects.filter(slug__startswith="exempt").update(operator_exempt=True)
    for name, fault, seconds in ("a crash", crash, 4), ("a silence", fall_silent, SILENT_SECONDS + 3):
        waits = []
        for _ in range(rounds):
            connection.close()
            with ThreadPoolExecutor() as threads:  # this load goes on through the fault, and fills the spool
                threads.submit(load, exempt, 32, seconds)
                time.sleep(1)
                waits.append(seconds_to_resume(outside, fault))
        figure = f"{max(waits):.2f} s at worst, of {rounds}"
        report(f"Calls resume after {name} of the database", figure, "5 s", max(waits) <= 5)


def replay(folder: Path, calls: int) -> None:
    from msgspec.structs import replace

    from billing import book
    from billing.book.spool import Spool
    from billing.ids import new_id
    from providers.outcomes import Cost, Item, Outcome, PriceStamp, Quote, Status
    from providers.usage import Usage
    from tenants.models import Tenant

    funded_keys("spooled", 10)
    tenants = list(Tenant.objects.filter(slug__startswith="spooled").values_list("pk", flat=True))
    quote = Quote(hold_usd=Decimal(1), estimate_usd=Decimal(1), stamp=PriceStamp("", 0, datetime.now(UTC)))
    items = [
        Item("input_tokens", Decimal(1000), Decimal("1.5e-7")),
        Item("output_tokens", Decimal(500), Decimal("6e-7")),
    ]
    usage = Usage(input_tokens=1000, output_tokens=500)
    outcome = Outcome(status=Status.SUCCEEDED, cost=Cost(items=items), usage=usage, model="gpt-4o-mini")

    def settling(held: book.Reservation) -> book.Settle:
        return book.Settle(tenant_id=held.tenant_id, req_id=held.req_id, outcome=outcome)

    def served_offline(model: book.Reservation) -> list[Any]:
        held = replace(model, req_id=new_id())
        restore = book.Restore(tenant_id=held.tenant_id, req_id=held.req_id, reservation=held)
        return [restore, restore, settling(held)]  # as the writer spools them

    holds = []
    for _ in range(calls // 1000):
        reserves = [
            book.Reserve(tenant_id=t, req_id=new_id(), caller=book.Caller(), quote=quote)
            for t in tenants * 100
        ]
        holds += book.apply(reserves)
    works = {
        "settlements": [settling(held) for held in holds],
        "calls that the exempt tenant made": [fact for held in holds for fact in served_offline(held)],
    }
    with closing(Spool(folder / "spool")) as spool:
        for name, facts in works.items():
            spool.add(facts)
            began = time.monotonic()
            rate = spool.replay() / (time.monotonic() - began)
            figure = f"{rate:,.0f} entries a second, of {len(facts):,}"
            report(f"Replay of {name}", figure, "5,000", rate >= 5000)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a smoke run")
    quick = parser.parse_args().quick
    with scratch() as folder, provider.nginx(folder) as mock, up(folder) as tollbook:
        from billing.models import Reservation
        from providers.models import Upstream

        Upstream.objects.create(name="plain", provider="openai", base_url=f"{mock}/plain", credential="mock")
        replay(folder, 2000 if quick else 20_000)
        resumption(f"{tollbook.url}/p/plain/v1/chat/completions", 1 if quick else 3)
        wait_until(lambda: not Reservation.objects.exists(), "the last calls to settle")
        tollbook.verify()


if __name__ == "__main__":
    main()
