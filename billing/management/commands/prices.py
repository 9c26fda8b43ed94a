import sys
from argparse import ArgumentParser
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from django.core.exceptions import ValidationError
from django.core.management import BaseCommand, CommandError
from django.db import transaction
from django.db.models import Count, Q
from django.utils import timezone

from billing.ledger import store
from billing.management.terminal import actor
from billing.models import AuditEvent, Reservation
from billing.services.prices import cancel_override, override_price, scheduled_for
from providers.prices import PriceHistory, PriceList, listing, litellm, snapshots
from providers.prices.lookup import PROVIDERS
from tenants.models import Tenant

IN_USE_DAYS = 30


class Command(BaseCommand):
    help = "List the prices in force, set your own, or import a newer price table."
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        verbs = parser.add_subparsers(dest="verb", required=True)

        verb = verbs.add_parser(
            "list", help="Show the prices of the models that match, or else of those in use."
        )
        verb.add_argument("words", nargs="*", help="Parts of a provider's or model's name.")
        verb.add_argument("--provider", choices=PROVIDERS, metavar="NAME")
        verb.add_argument("--limit", type=int, default=20, help="The most models to show (default 20).")

        verb = verbs.add_parser("set", help="Override a model's prices, from now or from a later time.")
        verb.add_argument("provider", help="A provider's name, or `any`.")
        verb.add_argument("model")
        verb.add_argument("prices", nargs="*", metavar="NAME=USD", help="Such as input_per_million=2.50.")
        verb.add_argument(
            "--from", dest="start", metavar="TIME", help="In ISO 8601; UTC unless it has an offset."
        )
        verb.add_argument(
            "--withdraw",
            action="store_true",
            help="Go back to the table's prices, or cancel the override that is scheduled for --from.",
        )

        verb = verbs.add_parser(
            "import", help="Show what LiteLLM's table would change, then put it in force."
        )
        verb.add_argument("file", type=Path, help="model_prices_and_context_window.json, or a litellm wheel.")
        verb.add_argument("--dry-run", action="store_true", help="Only show the changes.")
        verb.add_argument(
            "--yes", action="store_true", help="Do not ask first. Only a terminal is ever asked."
        )

    def handle(self, *, verb: str, **options: Any) -> None:
        verbs: dict[str, Callable[..., None]] = {
            "list": self.show,
            "set": self.override,
            "import": self.import_table,
        }
        try:
            verbs[verb](**options)
        except ValidationError as error:
            raise CommandError(" ".join(error.messages)) from error
        except litellm.BrokenTable as error:
            raise CommandError(f"{error} Nothing was changed.") from error

    def show(self, words: list[str], provider: str | None, limit: int, **_: Any) -> None:
        prices = PriceHistory.load().current(timezone.now())
        self.stdout.write(f"Table in force: {prices.stamp.snapshot}")
        if words or provider:
            names = listing.models(prices, " ".join(words), provider)
        else:
            names = sorted(
                {*models_in_use(), *((o.provider, o.model) for o in prices.lookup.overrides.values())}
            )
        for name in names[: max(limit, 0)]:
            self.write_model(prices, *name)
        if len(names) > limit:
            self.stdout.write(f"\n{len(names) - limit:,} more. Add a word to the search, or raise --limit.")
        elif not names and (words or provider):
            self.stdout.write(
                "No priced model matches. Price one with: tollbook prices set PROVIDER MODEL NAME=USD"
            )
        elif not names:
            self.stdout.write("No model is in use yet. Search the table with: tollbook prices list gpt-4o")

    def override(
        self, provider: str, model: str, prices: list[str], start: str | None, withdraw: bool, **_: Any
    ) -> None:
        pairs = dict(price.partition("=")[::2] for price in prices)
        if bool(prices) == withdraw or len(pairs) != len(prices):
            raise CommandError("Give each price once, such as input_per_million=2.50, or else --withdraw.")
        provider = "" if provider == "any" else provider
        at = parse_time(start) if start else None
        if withdraw and at and (saved := scheduled_for(provider, model, at)):
            cancel_override(saved, actor=actor())
        else:
            chosen = None if withdraw else pairs
            saved = override_price(
                provider=provider, model=model, prices=chosen, effective_at=at, actor=actor()
            )
        self.stdout.write(f"From {saved.effective_at.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC:")
        self.write_model(PriceHistory.load().current(saved.effective_at), provider, saved.model)

    def import_table(self, file: Path, dry_run: bool, yes: bool, **_: Any) -> None:
        rows, now = litellm.read(file), timezone.now()
        history = PriceHistory.load()
        old = history.snapshot
        new = old.updated(rows, now.date())
        if new.digest == old.digest:
            self.stdout.write(f"{old.name} already has these prices. Nothing was changed.")
            return
        changed = sum(old.row(key) not in (None, row) for key, row in rows.items())
        self.stdout.write(
            f"Against {old.name}, the table adds {len(new) - len(old):,} entries and changes {changed:,}. "
            f"The {len(new) - len(rows):,} that it lacks keep their prices."
        )
        self.write_changes(history.current(now), history.with_snapshot(new).current(now))
        if dry_run or not (yes or confirmed()):
            self.stdout.write("Nothing was changed.")
            return
        with transaction.atomic():
            snapshots.put_in_force(new)
            AuditEvent.record(actor(), "price.import", new.name, replaces=old.name)
        self.stdout.write(f"{new.name} is in force. Open reservations keep the prices that they captured.")

    def write_model(self, prices: PriceList, provider: str, model: str) -> None:
        found = listing.model_prices(prices, provider, model)
        self.stdout.write(f"\n{title(provider, model)}  ({found.source if found else 'no price'})")
        lines = found.prices if found else []
        width = max((len(line.label) for line in lines), default=0)
        for line in lines:
            self.stdout.write(f"  {line.label:<{width}}  {line}")

    def write_changes(self, before: PriceList, after: PriceList) -> None:
        in_use = sorted(models_in_use())
        changed = {name: changes for name in in_use if (changes := listing.changes(before, after, *name))}
        self.stdout.write(
            f"Prices change for {len(changed)} of the {len(in_use)} models used in the last {IN_USE_DAYS} days."
        )
        for name, changes in changed.items():
            self.stdout.write(f"\n{title(*name)}")
            for change in changes:
                self.stdout.write(f"  {change.label}: {change.before or 'none'} → {change.after or 'none'}")


def models_in_use() -> set[tuple[str, str]]:
    names = set(Reservation.objects.values_list("provider", "requested_model").distinct())
    since = timezone.now() - timedelta(days=IN_USE_DAYS)
    for tenant_id in Tenant.objects.values_list("id", flat=True):
        groups = store.grouped(tenant_id, ["provider", "model"], Q(ts__gte=since), rows=Count("seq"))
        names |= {(group["provider"], group["model"]) for group in groups}
    return {(provider, model) for provider, model in names if provider and model}


def title(provider: str, model: str) -> str:
    # Tenants choose the names in the ledger, so keep their control characters off the terminal.
    name = f"{provider or 'any'}/{model}"
    return name if name.isprintable() else ascii(name)


def parse_time(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise CommandError(
            f"{text!r} is not a time. Write it like 2027-03-01 or 2027-03-01T09:00+01:00."
        ) from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def confirmed() -> bool:
    return not sys.stdin.isatty() or input("\nPut it in force? [y/N] ").strip().lower() in ("y", "yes")
