from django.contrib import messages
from django.core.paginator import Paginator
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils import timezone
from django.views.decorators.http import require_POST

from billing import reports
from billing.dashboard.access import TenantRequest, owner_page
from billing.dashboard.forms import KeyForm, errors_on
from billing.dashboard.lines import activity_url, live_first
from billing.services import keys as service
from tenants.models import Tenant


@owner_page
def keys(request: TenantRequest, tenant: Tenant) -> HttpResponse:
    page = Paginator(live_first(tenant), 50).get_page(request.GET.get("page"))
    filters = reports.Filters.last_days(30, tenant.time_zone)
    spent = {group.key[0]: group.totals.credits for group in reports.usage(tenant, filters, "key").groups}
    since = filters.days()[0]
    listed = [(key, spent.get(key.pk, 0), activity_url(tenant, key=key.pk, since=since)) for key in page]
    return render(request, "dashboard/keys.html", {"page": page, "listed": listed, "now": timezone.now()})


@owner_page
def new_key(request: TenantRequest, tenant: Tenant) -> HttpResponse:
    form = KeyForm(request.POST or None, request.access)
    if form.is_valid():
        with errors_on(form):
            key, secret = service.create_key(tenant, **form.cleaned_data, **request.access.authority)
            # No redirect: the secret would have to be stored to survive one.
            context = {"key": key, "secret": secret, "export": f"export TOLLBOOK_KEY={secret}"}
            return render(request, "dashboard/key_secret.html", context)
    return render(request, "dashboard/key.html", {"form": form})


@owner_page
def edit_key(request: TenantRequest, tenant: Tenant, key_id: str) -> HttpResponse:
    key = get_object_or_404(tenant.keys, pk=key_id)
    form = KeyForm(request.POST or None, request.access, key)
    if form.is_valid():
        with errors_on(form):
            service.update_key(key, **form.cleaned_data, **request.access.authority)
            messages.success(request, "The key is changed. Its limits apply to the very next call.")
            return redirect("dashboard:keys", tenant.slug)
    return render(request, "dashboard/key.html", {"form": form, "key": key})


@owner_page
@require_POST
def revoke_key(request: TenantRequest, tenant: Tenant, key_id: str) -> HttpResponse:
    key = service.revoke_key(get_object_or_404(tenant.keys, pk=key_id), actor=request.access.actor)
    messages.success(request, f"{key.name} is revoked. Its open calls and jobs will still settle.")
    return redirect("dashboard:keys", tenant.slug)
