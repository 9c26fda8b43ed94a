import shutil
from tempfile import TemporaryFile

from drf_spectacular.types import OpenApiTypes
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.serializers import CharField, ChoiceField, DateField, IntegerField

from billing.api.fields import Body, Credits, ModelBody, Moment, TenantSlug, Usd, optional_text
from billing.api.paging import PageQuery
from billing.api.schema import documented, page_of
from billing.api.views import View
from billing.models import Reconciliation, Repair
from billing.reports.reconciliation import Cause, Options
from billing.reports.reconciliation.spelling import DATE_ORDERS, DECIMAL_MARKS
from billing.services import reconciliation as service


class ImpliedPrice(serializers.Serializer):
    unit = CharField()
    per = IntegerField(help_text="How many units the prices are for.")
    our_usd = Usd(allow_null=True)
    implied_usd = Usd()


class ExampleRequest(serializers.Serializer):
    tenant = CharField()
    req_id = CharField()


class Explanation(serializers.Serializer):
    cause = ChoiceField([cause.value for cause in Cause])
    usd = Usd(help_text="Its share of the difference.")
    text = CharField()
    count = IntegerField(help_text="Of the requests behind it, where those are known.")
    requests = ExampleRequest(many=True, help_text="The first few.")
    implied_prices = ImpliedPrice(many=True)


class Sides(serializers.Serializer):
    file_usd = Usd()
    our_usd = Usd()
    difference_usd = Usd(help_text="The file's amount less ours.")


class Difference(Sides):
    day = DateField()
    model = CharField()
    explanations = Explanation(many=True)


class Finding(serializers.Serializer):
    model = CharField()
    cause = CharField()
    usd = Usd()
    count = IntegerField()
    days = IntegerField()
    largest_day = DateField()
    text = CharField(help_text="Of the largest day.")


class Comparison(Sides):
    format = CharField()
    compared_by = ChoiceField(["request", "day_and_model", "day"])
    first_day = DateField()
    last_day = DateField()
    time_zone = CharField()
    lines = IntegerField()
    causes = serializers.DictField(child=Usd(), help_text="They add up to the difference.")
    agreeing = IntegerField(help_text="Pairs of a day and a model that differ by rounding at most.")
    findings = Finding(many=True, help_text="The differences by model and cause: the 100 largest.")
    differences = Difference(many=True, required=False, help_text="Left out of the list.")
    notes = serializers.ListField(child=CharField())


class TenantRepairs(serializers.Serializer):
    tenant = CharField()
    repairs = IntegerField()
    amount = Credits()


class RepairTotals(serializers.Serializer):
    offered = IntegerField()
    booked = IntegerField()
    overtaken = IntegerField(help_text="Something else corrected these requests first.")
    amount = Credits(help_text="What the repairs add to tenants' balances in all.")
    tenants = TenantRepairs(many=True)


class ReconciliationSerializer(serializers.Serializer):
    id = IntegerField()
    upstream = CharField()
    file_name = CharField()
    actor = CharField()
    created_at = Moment()
    booked_at = Moment(allow_null=True)
    comparison = Comparison(allow_null=True, help_text="Null where there was no file.")
    repairs = RepairTotals()


class RepairSerializer(ModelBody):
    tenant = TenantSlug()
    state = CharField(help_text="`offered`, `booked` or `overtaken`.")
    cost_usd = Usd()
    floor_credits = Credits()
    credits = Credits(help_text="The new charge.")
    amount = Credits(help_text="What the correction adds to the balance.")

    class Meta:
        model = Repair
        exclude = ["reconciliation", "operation"]


class FileQuery(Body):
    upstream = CharField(max_length=200)
    file_name = optional_text()
    date_order = ChoiceField(DATE_ORDERS, required=False, help_text="For dates such as 01/02/2027.")
    decimal = ChoiceField(list(DECIMAL_MARKS), required=False, help_text="For amounts such as 1,234.")
    time_zone = optional_text(help_text="Where the file's days begin. By default UTC.")
    complete = serializers.BooleanField(required=False, help_text="The file's last day is billed in full.")


class UnpricedScope(Body):
    upstream = optional_text()
    provider = optional_text()
    model = optional_text()


class Reconciliations(View):
    @documented(page_of(ReconciliationSerializer), query=PageQuery)
    def get(self, request: Request) -> Response:
        """List reconciliations, newest first."""
        return self.page(service.in_brief(), service.summary, "-id")

    @documented(ReconciliationSerializer, body={"text/plain": OpenApiTypes.STR}, query=FileQuery, status=201)
    def post(self, request: Request) -> Response:
        """Compare a provider's cost export with the ledger.

        The body is the file itself, in CSV or JSON. Repairs are previewed, and no credits move.
        """
        query = self.query(FileQuery)
        upstream, file_name = query.pop("upstream"), query.pop("file_name", "")
        with TemporaryFile() as file:
            if request.stream:
                shutil.copyfileobj(request.stream, file)
            run = service.reconcile(file, upstream, Options(**query), file_name=file_name, actor=self.actor)
        return Response(service.summary(run), 201)


class UnpricedRows(View):
    @documented(ReconciliationSerializer, body=UnpricedScope, status=201)
    def post(self, request: Request) -> Response:
        """Preview the corrections of unpriced rows that have a price now."""
        run = service.price_unpriced(**self.body(UnpricedScope), actor=self.actor)
        return Response(service.summary(run), 201)


class OneReconciliation(View):
    @documented(ReconciliationSerializer)
    def get(self, request: Request, id: int) -> Response:
        """Read a reconciliation."""
        return Response(service.summary(self.find(Reconciliation.objects.all(), id=id)))


class Repairs(View):
    @documented(page_of(RepairSerializer), query=PageQuery)
    def get(self, request: Request, id: int) -> Response:
        """List a reconciliation's repairs."""
        run = self.find(service.in_brief(), id=id)
        return self.page(run.repairs.select_related("tenant"), RepairSerializer, "id")


class BookRepairs(View):
    @documented(ReconciliationSerializer)
    def post(self, request: Request, id: int) -> Response:
        """Book a reconciliation's repairs as corrections.

        A repeat books nothing twice. It is a 409 if the repairs rest on prices that have since changed.
        """
        run = self.find(Reconciliation.objects.all(), id=id)
        service.book_repairs(run, actor=self.actor)
        return Response(service.summary(run))
