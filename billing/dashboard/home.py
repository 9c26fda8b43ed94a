"""Where a person lands after signing in."""

from django.core.paginator import Paginator
from django.db.models import Q
from django.http import HttpResponse
from django.shortcuts import redirect, render

from billing.dashboard.access import SignedInRequest, is_operator, open_memberships, signed_in
from billing.text import clean
from tenants.models import Tenant


@signed_in
def home(request: SignedInRequest) -> HttpResponse:
    if is_operator(request.user):
        return redirect("admin:index")
    slugs = open_memberships(request.user).values_list("tenant__slug", flat=True)[:2]
    return redirect("dashboard:overview", slugs[0]) if len(slugs) == 1 else redirect("tenants")


@signed_in
def tenants(request: SignedInRequest) -> HttpResponse:
    search = clean(request.GET.get("q", "").strip())
    found = Tenant.objects.filter(Q(name__icontains=search) | Q(slug__icontains=search))
    if not is_operator(request.user):
        found = found.filter(pk__in=open_memberships(request.user).values("tenant"))
    page = Paginator(found.select_related("account"), 50).get_page(request.GET.get("page"))
    return render(request, "accounts/tenants.html", {"page": page, "search": search})
