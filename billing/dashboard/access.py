"""Who may open which page."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any
from urllib.parse import urlsplit

from django.contrib.auth.models import User
from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponseBase
from django.shortcuts import get_object_or_404
from django.utils import timezone
from django.views.decorators.cache import never_cache
from django_htmx.http import HttpResponseClientRedirect
from django_htmx.middleware import HtmxDetails

from tenants.models import Membership, Tenant

View = Callable[..., HttpResponseBase]


@dataclass(frozen=True)
class Access:
    """What the signed-in person may do with one tenant."""

    tenant: Tenant
    actor: str
    is_operator: bool
    can_change: bool

    @property
    def sees_cost(self) -> bool:
        return self.is_operator or self.tenant.sees_cost

    @property
    def authority(self) -> dict[str, Any]:
        """Who asks, as the services take it."""
        return {"actor": self.actor, "by_operator": self.is_operator}


class SignedInRequest(HttpRequest):
    user: User
    htmx: HtmxDetails


class TenantRequest(SignedInRequest):
    access: Access


def is_operator(user: Any) -> bool:
    return bool(user.is_active and user.is_superuser)


def actor_of(user: Any) -> str:
    return f"user:{user.get_username()}"


def open_memberships(user: Any) -> QuerySet[Membership]:
    return Membership.objects.filter(user=user).exclude(tenant__state=Tenant.State.CLOSED)


def signed_in(view: View) -> View:
    """Send anyone else to sign in. A fragment's request moves the whole page there."""

    @never_cache
    @wraps(view)
    def guarded(request: SignedInRequest, **arguments: Any) -> HttpResponseBase:
        if request.user.is_authenticated:
            return view(request, **arguments)
        if request.htmx:
            page = urlsplit(request.htmx.current_url or request.path)._replace(scheme="", netloc="")
            return HttpResponseClientRedirect(redirect_to_login(page.geturl()).url)
        return redirect_to_login(request.get_full_path())

    return guarded


def tenant_page(view: View, *, owners_only: bool = False) -> View:
    """Turn the URL's slug into `view(request, tenant, ...)`, run in the tenant's time zone.

    An outsider gets the same 404 as for a tenant that does not exist, and a viewer can only read.
    """

    @signed_in
    @wraps(view)
    def guarded(request: TenantRequest, slug: str, **arguments: Any) -> HttpResponseBase:
        request.access = access = _access(request.user, slug)
        if not access.can_change and (owners_only or request.method not in ("GET", "HEAD")):
            raise PermissionDenied("Only an owner can do this. Ask one of this tenant’s owners.")
        if any("\0" in text for text in arguments.values() if isinstance(text, str)):
            raise Http404  # PostgreSQL can hold no such id
        with timezone.override(access.tenant.time_zone):
            return view(request, access.tenant, **arguments)

    return guarded


def owner_page(view: View) -> View:
    """A tenant page that viewers cannot open at all."""
    return tenant_page(view, owners_only=True)


def template_context(request: HttpRequest) -> dict[str, Any]:
    access = getattr(request, "access", None)
    return {"access": access, "tenant": access.tenant} if access else {}


def _access(user: User, slug: str) -> Access:
    if is_operator(user):
        return Access(get_object_or_404(Tenant, slug=slug), actor_of(user), is_operator=True, can_change=True)
    member = get_object_or_404(open_memberships(user).select_related("tenant"), tenant__slug=slug)
    owns = member.role == Membership.Role.OWNER
    return Access(member.tenant, actor_of(user), is_operator=False, can_change=owns)
