"""The admin site. It signs nobody in itself, and to anyone but an operator it does not exist."""

from functools import wraps
from typing import Any

from django.contrib.admin import AdminSite
from django.http import Http404, HttpRequest, HttpResponseBase
from django.urls import include, path, reverse

from billing.admin.navigation import ADMIN_LINKS
from billing.dashboard.access import SignedInRequest, View, actor_of, is_operator, signed_in


class OperatorRequest(SignedInRequest):
    actor: str
    navigation: list[dict[str, Any]]


class OperatorSite(AdminSite):
    def has_permission(self, request: HttpRequest) -> bool:
        return is_operator(request.user)

    def admin_view(self, view: Any, cacheable: bool = False) -> Any:
        @signed_in
        @wraps(view)
        def guarded(request: OperatorRequest, **arguments: Any) -> HttpResponseBase:
            if not self.has_permission(request) or "\0" in request.path:
                raise Http404
            request.actor, request.navigation = actor_of(request.user), _navigation(request.path)
            return view(request, **arguments)

        return guarded

    def get_urls(self) -> list[Any]:
        """Each model's pages are under its admin's `slug`."""
        tables: Any = self._registry.values()
        return [path(f"{table.parent}{table.slug}/", include(table.urls)) for table in tables]


site = OperatorSite()


def page(route: str, view: View, name: str) -> Any:
    """A URL that only an operator can open."""
    return path(route, site.admin_view(view), name=name)


def _navigation(current_path: str) -> list[dict[str, Any]]:
    links = {reverse(link.url_name): link for link in ADMIN_LINKS}
    current = max(filter(current_path.startswith, links), key=len, default="")
    return [{**link._asdict(), "url": url, "current": url == current} for url, link in links.items()]
