"""Links that let a person in. They are built from the public URL, never from a request's Host header."""

import logging
import secrets
from datetime import timedelta
from urllib.parse import urlencode

from django.conf import settings
from django.contrib.auth.models import User
from django.contrib.auth.tokens import default_token_generator
from django.core.mail import send_mail
from django.db import transaction
from django.db.models import Q
from django.template.loader import render_to_string
from django.urls import reverse
from django.utils import timezone
from django.utils.http import urlsafe_base64_encode

from billing.models import AuditEvent, OperatorLink
from tenants.models import digest

logger = logging.getLogger(__name__)

OPERATOR_LINK_LIFE = timedelta(hours=1)
FIRST_OPERATOR = "operator"


class NoSuchOperator(Exception):
    pass


def public_url(url_name: str, *arguments: str) -> str:
    return settings.PUBLIC_URL + reverse(url_name, args=arguments)


def find_user(name: str) -> User | None:
    """By user name or, failing that, by email address, in any case."""
    users = (
        User.objects.filter(Q(username__iexact=name) | Q(email__iexact=name)).order_by("pk") if name else []
    )
    return min(
        users, key=lambda user: (user.username != name, user.username.lower() != name.lower()), default=None
    )


@transaction.atomic
def operator_link(actor: str, name: str = "", *, create: bool = False, next_path: str = "") -> str:
    """A link for the named operator, or else for the oldest. The first operator is made if need be."""
    operators = User.objects.filter(is_active=True, is_superuser=True).order_by("pk")
    user = find_user(name) if name else operators.first() or find_user(FIRST_OPERATOR)
    if user is None and (create or not operators.exists()):
        user = User.objects.create_superuser(name or FIRST_OPERATOR, email=name if "@" in name else "")
        AuditEvent.record(actor, "operator.create", user.username)
    if user is None:
        raise NoSuchOperator(f"There is no operator named {name}. To make one, add --create.")
    if user not in operators:
        raise NoSuchOperator(f"{user.username} is not an active operator. Name another with --user.")

    secret = secrets.token_urlsafe(32)
    OperatorLink.objects.filter(expires_at__lt=timezone.now()).delete()
    OperatorLink.objects.create(
        digest=digest(secret), user=user, expires_at=timezone.now() + OPERATOR_LINK_LIFE
    )
    AuditEvent.record(actor, "operator.link", user.username)
    return public_url("operator-link", secret) + (f"?{urlencode({'next': next_path})}" if next_path else "")


def redeem_operator_link(secret: str) -> User | None:
    links = OperatorLink.objects.filter(digest=digest(secret), expires_at__gt=timezone.now())
    link = links.filter(user__is_active=True, user__is_superuser=True).select_related("user").first()
    # Of two who open it at once, only one deletes it.
    return link.user if link and links.delete()[0] else None


def password_link(user: User) -> str:
    """Sets a new password. It dies with the old one, or at the next sign-in."""
    user_code = urlsafe_base64_encode(str(user.pk).encode())
    return public_url("password-set", user_code, default_token_generator.make_token(user))


def mail(address: str, subject: str, template: str, **context: object) -> bool:
    """Whether a mail server took it."""
    if not settings.MAIL_HOST:
        return False
    try:
        send_mail(" ".join(subject.split()), render_to_string(template, context), None, [address])
    except OSError as error:
        logger.warning("Mail was not sent. Check TOLLBOOK_EMAIL_URL: %s", error)
        return False
    return True
