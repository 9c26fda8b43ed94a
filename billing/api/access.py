"""Who is calling, and which tenant a path names.

Both are remembered under the catalog's version, which every change to a key or a tenant moves. So a
request costs one small query, and a revocation still applies to the very next one. The instances are
shared between threads: read them, and leave changes to the services, which work on a fresh copy.
"""

from functools import lru_cache

from django.db import InterfaceError, OperationalError, connection
from django.utils import timezone

from billing import catalog, libpq
from billing.book import Reason, Refused
from billing.book.limits import invalid_key
from billing.text import clean
from tenants.models import ApiKey, Scope, Tenant, digest, granted

REMEMBERED = 4096


class Bearer:
    """The holder of a key that is in force."""

    def __init__(self, authorization: str) -> None:
        scheme, _, secret = authorization.strip().partition(" ")
        if scheme.lower() != "bearer":
            raise Refused(
                Reason.INVALID_KEY, "Send a Tollbook key in the header Authorization: Bearer <key>."
            )
        self._version = _version()
        key = _key(self._version.access, digest(secret.strip()))
        if key is None:
            raise invalid_key()
        if key.expires_at and key.expires_at <= timezone.now():
            raise Refused(
                Reason.KEY_EXPIRED, f"This key expired at {key.expires_at.isoformat()}. Use another."
            )
        self.key, self.scopes = key, granted(key.scopes)
        self.is_operator = key.tenant_id is None and Scope.OPERATOR in self.scopes

    @property
    def catalog(self) -> catalog.Catalog:
        return catalog.at(self._version)

    def require(self, scope: Scope) -> None:
        if scope is Scope.OPERATOR and not self.is_operator:
            raise Refused(Reason.SCOPE_NOT_ALLOWED, "Only the operator may do this. Use an operator key.")
        if scope not in self.scopes and (scope is Scope.RUNNER or not self.is_operator):
            raise Refused(Reason.SCOPE_NOT_ALLOWED, f"This key lacks the scope {scope}. Ask for one with it.")

    def tenant(self, slug: str) -> Tenant:
        """Another's tenant looks like none at all."""
        tenant = _tenant(self._version.access, clean(slug))
        if tenant is None or not (self.is_operator or tenant.pk == self.key.tenant_id):
            raise Refused(Reason.NOT_FOUND, "This key knows no such tenant. Check the slug.")
        return tenant


def _version() -> catalog.Version:
    """A request's first query, which stands in for Django's check that a kept connection still works."""

    def read() -> catalog.Version:
        access, pricing = libpq.first_row("SELECT access, pricing FROM billing_catalogversion")
        return catalog.Version(int(access), int(pricing))

    if connection.connection is not None:
        connection.health_check_done = True
        try:
            return read()
        except OperationalError, InterfaceError:
            connection.close()
    return read()


@lru_cache(REMEMBERED)
def _key(version: int, digest: str) -> ApiKey | None:
    return ApiKey.objects.filter(digest=digest, revoked_at=None).first()


@lru_cache(REMEMBERED)
def _tenant(version: int, slug: str) -> Tenant | None:
    return Tenant.objects.filter(slug=slug).first()
