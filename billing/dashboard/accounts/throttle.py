"""Limits on guessing, counted in the database so that they hold across processes."""

from datetime import timedelta

from django.conf import settings
from django.http import HttpRequest
from django.utils import timezone

from billing.models import Attempt
from tenants.models import digest

WINDOW = timedelta(minutes=15)
PER_ACCOUNT = 10
PER_ADDRESS = 100


def admit(request: HttpRequest, purpose: str, name: str, limit: int = PER_ACCOUNT) -> bool:
    """Count a try before it is checked, so that tries made at once cannot all slip under the limit."""
    Attempt.objects.filter(at__lt=timezone.now() - WINDOW).delete()
    limits = {_subject(purpose, name): limit, _subject("address", _address(request)): PER_ADDRESS}
    tries = Attempt.objects.bulk_create([Attempt(subject=subject) for subject in limits])
    if all(Attempt.objects.filter(subject=subject).count() <= most for subject, most in limits.items()):
        return True
    # A refused try does not prolong the wait.
    Attempt.objects.filter(pk__in=[attempt.pk for attempt in tries]).delete()
    return False


def forgive(request: HttpRequest, purpose: str, name: str) -> None:
    """The last try was right: forget the account's tries, and that one of the address's."""
    Attempt.objects.filter(subject=_subject(purpose, name)).delete()
    from_address = Attempt.objects.filter(subject=_subject("address", _address(request)))
    Attempt.objects.filter(pk__in=from_address.order_by("-pk")[:1]).delete()


def _subject(purpose: str, name: str) -> str:
    return digest(f"{settings.SECRET_KEY}:{purpose}:{name.casefold()}")


def _address(request: HttpRequest) -> str:
    # HTTPS means that our own proxy is in front, and it adds the last address. Earlier ones are the client's word.
    forwarded = request.headers.get("x-forwarded-for", "") if settings.SECURE_PROXY_SSL_HEADER else ""
    return forwarded.rpartition(",")[2].strip() or request.META.get("REMOTE_ADDR", "")
