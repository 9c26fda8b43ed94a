from typing import Any

from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from billing import reports
from billing.api import shapes
from billing.api.fields import Body, Credits, Moment, optional_text
from billing.api.paging import PageQuery
from billing.api.schema import documented, page_of
from billing.api.views import TenantView
from billing.models import Budget, Period
from billing.services import budgets
from billing.services.editing import invalid


class BudgetChange(Body):
    credits = Credits(zero=True)


class NewBudget(BudgetChange):
    period = serializers.ChoiceField(Period.choices)
    key = optional_text(allow_null=True, help_text="A key's id, to count only its calls.")
    user = optional_text(help_text="An end user, to count only their calls.")


class BudgetSerializer(NewBudget, shapes.BudgetStatus):
    id = serializers.IntegerField()
    set_by_operator = serializers.BooleanField()
    enforced = serializers.BooleanField(help_text="False for the exempt tenant, whose budgets only warn.")
    created_at = Moment()


def _show(budget: Budget) -> dict[str, Any]:
    return {
        "id": budget.pk,
        "period": budget.period,
        "key": budget.key_id,
        "user": budget.user,
        **reports.budget_status(budget).json(),
        "set_by_operator": budget.set_by_operator,
        "enforced": not budget.tenant.operator_exempt,
        "created_at": budget.created_at,
    }


class Budgets(TenantView):
    @documented(page_of(BudgetSerializer), query=PageQuery)
    def get(self, request: Request, slug: str) -> Response:
        """List budgets, each with its status."""
        return self.page(self.tenant.budgets.all(), _show, "id")

    @documented(BudgetSerializer, body=NewBudget, status=201)
    def post(self, request: Request, slug: str) -> Response:
        """Cap what a tenant, a key or an end user may spend in a period."""
        body = self.body(NewBudget)
        key_id = body.pop("key", None)
        if key_id and not (key := self.tenant.keys.filter(id=key_id).first()):
            raise invalid("key", budgets.NO_SUCH_KEY)
        budget = budgets.create_budget(
            self.tenant, key=key if key_id else None, actor=self.actor, by_operator=True, **body
        )
        return Response(_show(budget), 201)


class OneBudget(TenantView):
    @documented(BudgetSerializer)
    def get(self, request: Request, slug: str, id: int) -> Response:
        """Read a budget with its status."""
        return Response(_show(self._budget(id)))

    @documented(BudgetSerializer, body=BudgetChange)
    def patch(self, request: Request, slug: str, id: int) -> Response:
        """Change a budget's credits."""
        budget = self._budget(id)
        credits = self.body(BudgetChange).get("credits", budget.credits)
        return Response(
            _show(budgets.update_budget(budget, credits=credits, actor=self.actor, by_operator=True))
        )

    @documented()
    def delete(self, request: Request, slug: str, id: int) -> Response:
        """Delete a budget."""
        budgets.delete_budget(self._budget(id), actor=self.actor, by_operator=True)
        return Response(status=204)

    def _budget(self, id: int) -> Budget:
        return self.find(self.tenant.budgets.all(), id=id)
