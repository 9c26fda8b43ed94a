import json
import shutil
import textwrap
from argparse import ArgumentParser
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from django.core.exceptions import ValidationError
from django.core.management import BaseCommand, CommandError
from tqdm import tqdm

from billing.book import Refused
from billing.dashboard import formats
from billing.management.terminal import actor, printable, table
from billing.models import Reconciliation
from billing.reports.reconciliation import Options
from billing.reports.reconciliation.spelling import DATE_ORDERS, DECIMAL_MARKS
from billing.services import reconciliation as service

SHOWN = 40  # repairs


class Command(BaseCommand):
    help = "Compare a provider's cost export with the ledger. Repairs are only previewed until --book."
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        task = parser.add_mutually_exclusive_group(required=True)
        task.add_argument("file", nargs="?", type=Path, metavar="FILE", help="A cost export, in CSV or JSON.")
        task.add_argument(
            "--unpriced",
            action="store_true",
            help="With no file, preview the unpriced rows that have a price now.",
        )
        task.add_argument(
            "--book", type=int, metavar="ID", dest="run_id", help="Book the repairs of a preview."
        )
        parser.add_argument(
            "--upstream", metavar="NAME", default="", help="The account that the file is for."
        )
        parser.add_argument("--json", action="store_true", help="Write the result as JSON.")
        group = parser.add_argument_group("what the file may not say")
        group.add_argument(
            "--date-order", choices=DATE_ORDERS, default="", help="For dates such as 01/02/2027."
        )
        group.add_argument("--decimal", choices=DECIMAL_MARKS, default="", help="For amounts such as 1,234.")
        group.add_argument("--time-zone", default="UTC", metavar="ZONE", help="Where its days begin (UTC).")
        group.add_argument("--complete", action="store_true", help="Its last day is billed in full.")

    def handle(self, *, file: Path | None, run_id: int | None, upstream: str, **options: Any) -> None:
        booked = None
        try:
            with ExitStack() as bars:

                def stage(name: str, unit: str, size: int) -> Callable[[int], object]:
                    bars.close()
                    bar = tqdm(desc=name, total=size, unit=unit, unit_scale=True, leave=False, disable=None)
                    return bars.enter_context(bar).update

                if file:
                    given = Options(**{name: options[name] for name in Options.__struct_fields__})
                    with _opened(file) as content:
                        run = service.reconcile(
                            content, upstream, given, file_name=file.name, actor=actor(), stage=stage
                        )
                elif run_id is None:
                    run = service.price_unpriced(upstream=upstream, actor=actor())
                else:
                    run = _find(run_id)
                    booked = service.book_repairs(run, actor=actor(), stage=stage)
        except ValidationError as error:
            ((field, (message, *_)),) = error.message_dict.items()
            where = file if field == "file" else f"--{field.replace('_', '-')}"
            raise CommandError(printable(f"{where}: {message}")) from error
        except Refused as refusal:
            raise CommandError(str(refusal)) from refusal

        summary = service.summary(run)
        if options["json"]:
            self.stdout.write(json.dumps(summary, indent=2))
        elif booked is None:
            self._write(*(_comparison(run) if run.comparison else ()), *_repairs(run, summary["repairs"]))
        else:
            self._write(
                f"Corrections booked now: {booked:,}. Booked before: {summary['repairs']['booked'] - booked:,}. "
                f"Already corrected in another way: {summary['repairs']['overtaken']:,}."
            )

    def _write(self, *lines: str) -> None:
        self.stdout.write("\n".join(map(printable, lines)).strip())


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    try:
        source = path.open("rb")
    except OSError as error:
        raise CommandError(f"{path} cannot be read: {error.strerror}. Check the path.") from error
    with source, TemporaryFile() as copy:
        if not source.seekable():  # a pipe, which can be read only once
            shutil.copyfileobj(source, copy)
        yield source if source.seekable() else copy


def _find(run_id: int) -> Reconciliation:
    if run := Reconciliation.objects.filter(pk=run_id).first():
        return run
    raise CommandError(f"There is no preview {run_id}. Each preview ends with the command that books it.")


def _comparison(run: Reconciliation) -> Iterator[str]:
    found: Any = run.comparison
    yield (
        f"{run} ({found['format']}, {found['lines']:,} lines) against {run.upstream}, {found['first_day']} to "
        f"{found['last_day']} ({found['time_zone']}), by {found['compared_by'].replace('_', ' ')}"
    )
    yield from found["notes"]
    yield from table(
        ["The file", _usd(found["file_usd"])],
        ["Tollbook", _usd(found["our_usd"])],
        ["Difference", _usd(found["difference_usd"])],
        *([f"  {cause.replace('_', ' ')}", _usd(usd)] for cause, usd in found["causes"].items()),
    )
    yield ""
    yield f"Days and models that agree: {found['agreeing']:,}. That differ: {len(run.differences):,}."
    for one in found["findings"]:
        day, count = one["largest_day"], f", {one['count']:,} request(s)" if one["count"] else ""
        when = f"{one['days']:,} days{count}. On {day}" if one["days"] > 1 else f"{day}{count}"
        yield ""
        yield f"{_usd(one['usd'])}  {one['cause'].replace('_', ' ')}  {one['model']}, {when}:"
        yield from textwrap.wrap(one["text"], 100, initial_indent="    ", subsequent_indent="    ")
    if any(one["days"] > 1 for one in found["findings"]):
        yield ""
        yield "Each day is in --json, and under Reconciliation in the admin."


def _repairs(run: Reconciliation, totals: dict[str, Any]) -> Iterator[str]:
    if not totals["offered"]:
        yield ""
        yield (
            "There is nothing to repair."
            if run.comparison
            else ("No unpriced row has a price now. Set one with `tollbook prices set`.")
        )
        return
    yield from table(
        ["request", "tenant", "model", "ground", "cost", "floor", "charge", "to the balance"],
        *(
            [
                *(repair.req_id, repair.tenant.slug, repair.model, repair.ground, _usd(repair.cost_usd)),
                *(formats.credits(repair.floor_credits, 4), formats.credits(repair.credits, 4)),
                "after a refund " * repair.after_a_refund + formats.signed(repair.amount, 4),
            ]
            for repair in run.repairs.select_related("tenant").order_by("id")[:SHOWN]
        ),
        words=4,
    )
    if totals["offered"] > SHOWN:
        yield from table(
            ["tenant", "repairs", "to the balance"],
            *(
                [one["tenant"], f"{one['repairs']:,}", formats.signed(one["amount"], 4)]
                for one in totals["tenants"]
            ),
        )
    yield ""
    yield f"Repairs: {totals['offered']:,}, for {formats.signed(totals['amount'], 4)} credits in all. Nothing is booked yet."
    yield f"To book them: tollbook reconcile --book {run.pk}"


def _usd(amount: formats.Figure) -> str:
    return formats.usd(amount, 4)
