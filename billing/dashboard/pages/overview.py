from django.http import HttpResponse
from django.shortcuts import render

from billing.dashboard.access import TenantRequest, tenant_page
from tenants.models import Tenant


@tenant_page
def overview(request: TenantRequest, tenant: Tenant) -> HttpResponse:
    return render(request, "dashboard/overview.html", {"account": tenant.account})
