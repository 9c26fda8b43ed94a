import getpass
import json
from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand, CommandError

from billing.book import Refused
from billing.jobs import control, shown
from billing.management.terminal import printable, table
from billing.models import Job
from billing.reports.rows import jsonable
from billing.text import clean
from tenants.models import Tenant

LISTED = ("req_id", "tenant", "upstream", "model", "state", "attempts", "hold", "credits", "next_poll_at")


class Command(BaseCommand):
    help = "List jobs, show one with its polls, or poll one now."
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("verb", nargs="?", choices=("list", "show", "poll"), default="list")
        parser.add_argument("id", nargs="?", help="For show and poll: a req_id, or the provider's id.")
        parser.add_argument("--tenant", metavar="SLUG")
        parser.add_argument("--upstream", metavar="NAME")
        parser.add_argument("--state", choices=Job.State.values)
        parser.add_argument("--limit", type=int, default=50, help="The most jobs to list (default 50).")
        parser.add_argument("--json", action="store_true", help="Print JSON, as the REST API gives it.")

    def handle(self, *, verb: str, id: str | None, limit: int, **options: Any) -> None:
        if (verb == "list") != (id is None):
            raise CommandError("Use `tollbook jobs`, `tollbook jobs show ID` or `tollbook jobs poll ID`.")
        if not 0 < limit <= 10**6:
            raise CommandError("Give a --limit from 1 to 1,000,000.")
        filters = {
            "tenant": options["tenant"] and _tenant(options["tenant"]),
            "upstream": clean(options["upstream"] or ""),
            "state": options["state"],
        }
        if id is None:
            listed = jsonable(
                [shown.summary(job) for job in shown.jobs(**filters).order_by("-req_id")[: limit + 1]]
            )
            self.stdout.write(_json({"results": listed[:limit]}) if options["json"] else _list(listed, limit))
            return
        job = _find(clean(id, 1000), filters)
        if verb == "poll":
            try:
                control.poll_now(job, f"cli:{getpass.getuser()}")
            except Refused as refusal:
                raise CommandError(refusal.message) from None
            if not options["json"]:
                self.stdout.write(
                    f"The poller takes it at its next tick. See: tollbook jobs show {job.req_id}"
                )
                return
        whole = jsonable(shown.with_polls(shown.jobs().get(pk=job.pk)))
        self.stdout.write(_json(whole) if options["json"] else _one(whole))


def _tenant(slug: str) -> Tenant:
    if tenant := Tenant.objects.filter(slug=clean(slug)).first():
        return tenant
    raise CommandError(f"There is no tenant {slug!r}. Give a tenant's slug.")


def _find(id: str, filters: dict[str, Any]) -> Job:
    found = list(shown.jobs(**filters).filter(pk=id) or shown.jobs(job_id=id or "-", **filters)[:5])
    if not found:
        raise CommandError(f"There is no job {id!r}. `tollbook jobs` lists them; old ones are pruned.")
    if len(found) > 1:
        raise CommandError(
            f"Several jobs have that id. Give one of: {', '.join(job.req_id for job in found)}."
        )
    return found[0]


def _json(value: Any) -> str:
    return json.dumps(value, indent=2)


def _list(jobs: list[dict[str, Any]], limit: int) -> str:
    if not jobs:
        return "No jobs match. One begins when a tenant submits a batch, a background response or a media request."
    more = "\nThere are more. Raise --limit, or add a filter." if len(jobs) > limit else ""
    return _table(LISTED, jobs[:limit]) + more


def _one(job: dict[str, Any]) -> str:
    polls = job.pop("polls")
    fields = "\n".join(f"{name:<20}{_cell(value)}" for name, value in job.items())
    return f"{fields}\n\n{_table(shown.POLL_FIELDS, polls) if polls else 'It has not been polled.'}"


def _table(names: tuple[str, ...], records: list[dict[str, Any]]) -> str:
    rows = [
        [name.upper() for name in names],
        *([_cell(record[name]) for name in names] for record in records),
    ]
    return "\n".join(table(*rows, words=len(names))).removeprefix("\n")


def _cell(value: object) -> str:
    return "-" if value in (None, "") else printable(str(value))
