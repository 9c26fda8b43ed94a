"""The two sets of books side by side, and the verdict."""

import csv
from collections import defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal
from pathlib import Path

from tollbook.drill.books import ZERO, Check, Entry, Problem, story
from tollbook.drill.requests import Kind

SHOWN_PROBLEMS = 5  # of each check
COLUMNS = ("requests", "billed", "billed_usd", "actual", "actual_usd", "floors", "credits")
HEADING = (
    f"{'':<33} | {'The providers billed':^21} | {'The ledger booked':^41}",
    f"{'':<24}{'requests':>9} | {'calls':>8}{'USD':>13} | {'at cost':>8}{'USD':>13}{'floors':>7}{'credits':>13}",
)
LINE = "{:<24}{:>9,} | {:>8,}{:>13,.6f} | {:>8,}{:>13,.6f}{:>7,}{:>13,.3f}"


def figures(entry: Entry) -> tuple[int | Decimal, ...]:
    bills, costs = entry.request.bills, [row.cost.usd for row in entry.at("actual") if row.cost.usd]
    return (
        1,
        len(bills),
        sum(bills, ZERO),
        len(costs),
        sum(costs, ZERO),
        len(entry.at("floor")),
        entry.charged,
    )


def side_by_side(entries: Sequence[Entry]) -> Iterator[str]:
    groups, top_ups = defaultdict(list), []
    for entry in entries:
        if entry.request.kind is Kind.TOP_UP:
            top_ups.append(entry)
        else:
            groups[story(entry)].append(figures(entry))
    totals = {name: [sum(column) for column in zip(*groups[name], strict=True)] for name in sorted(groups)}
    totals["All"] = [sum(column) for column in zip(*totals.values(), strict=True)]
    yield from (line.rstrip() for line in HEADING)
    yield from (LINE.format(name, *sums) for name, sums in totals.items())
    sent, booked = sum(e.request.credits for e in top_ups), [row.amount for e in top_ups for row in e.rows]
    yield ""
    yield f"Top-ups: {len(top_ups):,} sent, for {sent:,} credits; {len(booked):,} booked, for {sum(booked):,}."


def verdict(problems: Sequence[Problem]) -> Iterator[str]:
    for check in Check:
        found = list(dict.fromkeys(text for failed, text in problems if failed is check))
        yield f"FAILED  {check} ({len(found):,})" if found else f"ok      {check}"
        yield from (f"          {text}" for text in found[:SHOWN_PROBLEMS])


def write_csv(entries: Sequence[Entry], path: Path) -> None:
    with path.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["mark", "tenant", "story", "twist", "req_ids", *COLUMNS[1:]])
        for entry in entries:
            request, req_ids = entry.request, " ".join(row.req_id for row in entry.standing)
            table.writerow(
                [request.mark, request.tenant.slug, story(entry), request.twist, req_ids, *figures(entry)[1:]]
            )
