from dataclasses import dataclass
from decimal import Decimal

from django.contrib import messages
from django.core.paginator import Paginator
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils import timezone
from django.views.decorators.http import require_POST

from billing import reports
from billing.dashboard.access import TenantRequest, owner_page
from billing.dashboard.forms import BudgetCreditsForm, BudgetForm, errors_on
from billing.dashboard.lines import activity_url
from billing.models import Budget
from billing.models.limits import NEARLY_USED
from billing.money import plain
from billing.services import budgets as service
from tenants.models import Tenant


@dataclass
class Gauge:
    budget: Budget
    status: reports.BudgetStatus
    scope: str
    rows_url: str

    @property
    def used(self) -> Decimal:
        return self.status.spent + self.status.held

    @property
    def tone(self) -> str:
        if not self.status.remaining:
            return "bad"
        return "warn" if self.used >= self.status.credits * NEARLY_USED else ""

    @property
    def estimated_rows(self) -> int:
        return self.status.unpriced_rows - self.status.pending_settlement_rows


def gauge(budget: Budget) -> Gauge:
    status = reports.budget_status(budget)
    scope = [
        f"Key: {budget.key.name}" if budget.key else "",
        f"End user: {budget.user}" if budget.user else "",
    ]
    since = timezone.localdate(status.period_start)
    return Gauge(
        budget,
        status,
        scope=" · ".join(filter(None, scope)) or "Whole tenant",
        rows_url=activity_url(budget.tenant, since=since, key=budget.key_id, user=budget.user),
    )


@owner_page
def budgets(request: TenantRequest, tenant: Tenant) -> HttpResponse:
    form = BudgetForm(request.POST or None, tenant)
    if form.is_valid():
        with errors_on(form):
            service.create_budget(tenant, **form.cleaned_data, **request.access.authority)
            messages.success(request, "The budget is set, and applies to the very next call.")
            return redirect(request.path)
    listed = tenant.budgets.select_related("key").order_by("-id")
    page = Paginator(listed, 10).get_page(request.GET.get("page"))
    return render(
        request, "dashboard/budgets.html", {"form": form, "page": page, "gauges": [*map(gauge, page)]}
    )


@owner_page
def edit_budget(request: TenantRequest, tenant: Tenant, budget_id: int) -> HttpResponse:
    budget = get_object_or_404(tenant.budgets, pk=budget_id)
    form = BudgetCreditsForm(request.POST or None, initial={"credits": plain(budget.credits)})
    if form.is_valid():
        with errors_on(form):
            service.update_budget(budget, **form.cleaned_data, **request.access.authority)
            messages.success(request, "The budget is changed.")
            return redirect("dashboard:budgets", tenant.slug)
    return render(request, "dashboard/budget.html", {"form": form, "gauge": gauge(budget)})


@owner_page
@require_POST
def delete_budget(request: TenantRequest, tenant: Tenant, budget_id: int) -> HttpResponse:
    service.delete_budget(get_object_or_404(tenant.budgets, pk=budget_id), **request.access.authority)
    messages.success(request, "The budget is removed.")
    return redirect("dashboard:budgets", tenant.slug)
