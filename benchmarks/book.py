"""The book on one account: group commit against one transaction for each operation. Both commit durably."""

import argparse
import asyncio
import statistics
import time
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from benchmarks.harness import funded_keys, report, scratch, up

CALLERS = 256
USD = Decimal("0.00045")


def call(tenant_id: int) -> tuple[Any, Any]:
    from billing import book
    from billing.ids import new_id
    from providers.outcomes import Cost, Item, Outcome, PriceStamp, Quote, Status
    from providers.usage import Demand

    about = {"tenant_id": tenant_id, "req_id": new_id()}
    stamp = PriceStamp("", 0, datetime.now(UTC))
    quote = Quote(hold_usd=USD, estimate_usd=USD, stamp=stamp, demands=[Demand(model="gpt-4o-mini")])
    outcome = Outcome(status=Status.SUCCEEDED, cost=Cost(items=[Item("reported", Decimal(1), USD)]))
    return book.Reserve(**about, caller=book.Caller(), quote=quote), book.Settle(**about, outcome=outcome)


def one_by_one(calls: list[tuple[Any, Any]]) -> None:
    from billing import book

    for reserve, settle in calls:
        book.apply_one(reserve)
        book.apply_one(settle)


def grouped(calls: list[tuple[Any, Any]]) -> None:
    from billing.book.writer import Writer

    async def caller(writer: Writer) -> None:
        while calls:
            reserve, settle = calls.pop()
            await writer.ask(reserve)
            await writer.record(settle)

    async def run() -> None:
        async with Writer() as writer:
            await asyncio.gather(*(caller(writer) for _ in range(CALLERS)))

    asyncio.run(run())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    count = 100 if parser.parse_args().quick else 2000
    with scratch() as folder, up(folder, workers=1) as tollbook:
        from billing.models import Account

        funded_keys("book", 1)
        tenant_id, rates = Account.objects.get().pk, {one_by_one: [], grouped: []}
        for _ in range(3):
            for way, size in (one_by_one, count), (grouped, 10 * count):
                calls, began = [call(tenant_id) for _ in range(size)], time.perf_counter()
                way(calls)
                rates[way].append(2 * size / (time.perf_counter() - began))
        alone, together = map(statistics.median, rates.values())
        figure = f"{together:,.0f} operations a second against {alone:,.0f}: {together / alone:.1f}×"
        report("The book on one account", figure, "10×", together >= 10 * alone)
        if Account.objects.get().seq != 1 + 33 * count:
            raise SystemExit("Some calls were not booked.")
        tollbook.verify()


if __name__ == "__main__":
    main()
