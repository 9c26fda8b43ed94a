"""Sets a provider's file against an upstream's rows, and accounts for every dollar between them."""

import io
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import timedelta
from typing import IO
from zoneinfo import ZoneInfo

from django.core.exceptions import ValidationError
from django.utils import timezone

from billing.money import round_usd
from billing.reports.filters import Filters, midnight
from billing.reports.reconciliation import prices
from billing.reports.reconciliation.boundaries import Boundaries
from billing.reports.reconciliation.by_request import Matcher
from billing.reports.reconciliation.cells import Cause, Cell, Doubt, Table, dollars
from billing.reports.reconciliation.cost_reports import CostReport
from billing.reports.reconciliation.doubts import Doubts
from billing.reports.reconciliation.invoice import Invoice, Options, unreadable
from billing.reports.reconciliation.ours import Ours, Progress, Stage
from billing.reports.reconciliation.repairs import Repair
from billing.reports.reconciliation.sheets import Sheet
from billing.reports.reconciliation.summary import Comparison, summary
from providers.models import Upstream
from providers.prices import PriceHistory, PriceList

LONGEST_JOB = timedelta(days=3)


@contextmanager
def compare(
    file: IO[bytes],
    upstream: Upstream,
    options: Options,
    history: PriceHistory,
    current: PriceList,
    stage: Stage,
) -> Iterator[tuple[Comparison, Iterator[Repair]]]:
    """Only reads. The repairs may be too many for memory, so go through them inside the `with`."""
    table, size = Table(), file.seek(0, io.SEEK_END)
    file.seek(0)
    invoice = open_invoice(file, options)
    _check_fit(invoice, upstream, options)
    with closing(Matcher(table, size)) as matcher:
        _add_theirs(table, matcher, invoice, file, stage("Reading the file", "B", size))
        if not table.lines:
            raise unreadable("The file has no line with an amount. Export a period that has spend.")
        zone = options.time_zone
        table.finish(invoice.step, timezone.localdate(timezone=ZoneInfo(zone)), options.complete)
        since, until = (
            midnight(table.first - LONGEST_JOB, zone),
            midnight(table.last + timedelta(days=2), zone),
        )
        ours = Ours(
            Filters(since=since, until=until, time_zone=zone, provider=upstream.provider), upstream.name
        )

        by_request = matcher.match(ours, stage)
        doubts = Doubts(table, ours, matcher if by_request else None, history, current)
        boundaries = Boundaries(table)
        if not by_request:
            _add_ours(table, boundaries, ours, stage("Reading the ledger", " rows", ours.size))
        doubts.count()
        boundaries.explain()
        models = defaultdict(list)
        for cell in table:
            models[cell.key].append(cell)
        for days in models.values():
            for cell in days:
                _explain_external(cell, table)
            prices.explain(days, table)
            doubts.explain(days)
            for cell in days:
                _explain_the_rest(cell, table)
        yield summary(table, invoice, options, by_request), doubts.repairs()


def open_invoice(file: IO[bytes], options: Options) -> Invoice:
    text = io.TextIOWrapper(file, "utf-8-sig", errors="replace", newline="")
    is_json = "".join(text.read(1000).split()).startswith(("{", "[{"))
    text.seek(0)
    return CostReport(text) if is_json else Sheet(text, options)


def _check_fit(invoice: Invoice, upstream: Upstream, options: Options) -> None:
    if invoice.provider and upstream.provider not in (invoice.provider, "openai_compatible"):
        message = f"The file is an {invoice.format} export, and {upstream.name} is an account with {upstream.provider}."
        raise ValidationError({"upstream": f"{message} Choose the upstream that the file is for."})
    if invoice.provider and options.time_zone != "UTC":
        raise ValidationError(
            {"time_zone": f"An {invoice.format} export has its days in UTC. Leave this out."}
        )


def _add_theirs(
    table: Table, matcher: Matcher, invoice: Invoice, file: IO[bytes], progress: Progress
) -> None:
    read = 0
    for line in invoice.lines():
        if line.usd is None:
            table.reach(line.day)
            continue
        part = table.add(line, line.usd)
        if line.request_id:
            matcher.add(line.request_id, part, line.usd)
        if not table.lines % 5000:
            progress(file.tell() - read)
            read = file.tell()


def _add_ours(table: Table, boundaries: Boundaries, ours: Ours, progress: Progress) -> None:
    for items in ours.sums(progress):
        cell, usd = table.cell_of_item(items.day, items.model, items.unit), items.quantity * items.unit_usd
        if items.external:
            cell.external_usd += usd
        elif items.floor:  # the unreadable lines of a batch whose other lines were priced
            doubt = cell.doubts.setdefault(Cause.FLOORS, Doubt())
            doubt.count, doubt.likely_usd, doubt.most_usd = (
                doubt.count + 1,
                doubt.likely_usd + usd,
                doubt.most_usd + usd,
            )
        else:
            cell.our_usd += usd
            cell.book(items.unit, items.quantity, items.unit_usd)
            boundaries.add(cell, items.hour, items.end_day, usd)
    for cell in table:
        cell.our_usd = round_usd(cell.our_usd)


def _explain_external(cell: Cell, table: Table) -> None:
    if cell.external_usd and cell.left > table.slack_of(cell):
        text = f"{dollars(cell.external_usd)} of this model was metered over REST, which names no upstream."
        cell.explain(Cause.EXTERNAL, min(cell.left, round_usd(cell.external_usd)), text)


def _explain_the_rest(cell: Cell, table: Table) -> None:
    left = cell.left
    if abs(left) <= table.slack_of(cell):
        if left or Cause.ROUNDING in cell.explanations:
            cell.explain(Cause.ROUNDING, left, f"The file rounds each line to {dollars(table.step)}.")
    elif left > 0:
        text = "No request in Tollbook accounts for this. Look for another user of the provider account."
        if not cell.our_usd and not cell.doubts:
            text = (
                "Tollbook has no request for this on this day. It went to the provider directly, or is a fee."
            )
        cell.explain(Cause.BYPASSED, left, text)
    elif not table.is_whole(cell.day):
        cell.explain(
            Cause.NOT_BILLED, left, "Tollbook has more than the file, whose last day may be incomplete."
        )
    else:
        text = "Tollbook has more than the file. The export may be filtered, or the provider gave a credit."
        cell.explain(Cause.NOT_BILLED, left, text)
