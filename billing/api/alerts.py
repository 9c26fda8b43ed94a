from typing import Any

from django.db.models import QuerySet
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from billing.alerts import messages
from billing.api.fields import Body, Credits, ModelBody, Moment
from billing.api.paging import PageQuery
from billing.api.schema import documented, page_of
from billing.api.views import TenantView, View, shown
from billing.models import Account, Alert, Delivery, Event, Subscription
from billing.services import alerts
from tenants.models import Tenant


class AlertSettingsSerializer(Body):
    low_balance = Credits(zero=True, help_text="Alert when the balance falls to this. 0 turns it off.")


class SubscriptionChange(Body):
    address = serializers.CharField(max_length=1000, help_text="An email address, or a webhook's URL.")
    events = serializers.ListField(
        child=serializers.CharField(),
        required=False,
        max_length=len(Event),
        help_text="By default all of the tenant's, or for the operator, all of the operator's own.",
    )
    enabled = serializers.BooleanField(required=False)


class SubscriptionSerializer(SubscriptionChange, ModelBody):
    state = serializers.ChoiceField(["active", "failing", "no_mail_server", "off"], read_only=True)

    class Meta:
        model = Subscription
        fields = ["id", "channel", *alerts.EDITABLE, "state", "failing_since", "last_error", "created_at"]


class SigningSecret(serializers.Serializer):
    secret = serializers.CharField(read_only=True, allow_null=True, help_text="A webhook's. Shown this once.")


class NewSubscription(SubscriptionSerializer, SigningSecret):
    class Meta(SubscriptionSerializer.Meta):
        fields = [*SubscriptionSerializer.Meta.fields, "secret"]


class AlertSerializer(serializers.Serializer):
    id = serializers.CharField(help_text="Sent as webhook-id. The other fields are the webhook's body.")
    type = serializers.ChoiceField(Event.values)
    timestamp = Moment()
    data = serializers.DictField()  # type: ignore[assignment]


class DeliveryAttempt(serializers.Serializer):
    at = Moment()
    http_status = serializers.IntegerField(allow_null=True)
    error = serializers.CharField()
    duration_ms = serializers.IntegerField()


class DeliverySerializer(serializers.Serializer):
    id = serializers.IntegerField()
    subscription = serializers.IntegerField()
    state = serializers.ChoiceField(Delivery.State.values)
    next_attempt_at = Moment(allow_null=True)
    attempts = DeliveryAttempt(many=True)
    alert = AlertSerializer()


class Replayed(serializers.Serializer):
    deliveries = serializers.IntegerField()


class AlertQuery(PageQuery):
    type = serializers.ChoiceField(Event.values, required=False)


class DeliveryQuery(PageQuery):
    state = serializers.ChoiceField(Delivery.State.values, required=False)


def _alert(alert: Alert) -> dict[str, Any]:
    return {"id": alert.pk, **messages.payload(alert)}


def _delivery(delivery: Delivery) -> dict[str, Any]:
    return {
        "id": delivery.pk,
        "subscription": delivery.subscription_id,
        "state": delivery.state,
        "next_attempt_at": delivery.due_at,
        "attempts": delivery.attempts,
        "alert": _alert(delivery.alert),
    }


class _AlertView(View):
    """One tenant's or, with no tenant in the path, the operator's own."""

    tenant: Tenant | None = None

    @property
    def subscriptions(self) -> QuerySet[Subscription]:
        return Subscription.objects.filter(tenant=self.tenant)

    @property
    def subscription(self) -> Subscription:
        return self.find(self.subscriptions, id=self.kwargs["id"])

    @property
    def deliveries(self) -> QuerySet[Delivery]:
        return self.subscription.deliveries.select_related("alert__tenant")


class OwnAlerts(_AlertView):
    @documented(page_of(AlertSerializer), query=AlertQuery)
    def get(self, request: Request, **path: Any) -> Response:
        """List the alerts of the last 30 days, newest first."""
        query, found = self.query(AlertQuery), Alert.objects.filter(tenant=self.tenant)
        found = found.filter(type=query["type"]) if "type" in query else found
        return self.page(found.select_related("tenant"), _alert, "-created_at", "-id", query=query)


class OwnSubscriptions(_AlertView):
    @documented(page_of(SubscriptionSerializer), query=PageQuery)
    def get(self, request: Request, **path: Any) -> Response:
        """List subscriptions."""
        return self.page(self.subscriptions, SubscriptionSerializer, "id")

    @documented(NewSubscription, body=SubscriptionSerializer, status=201)
    def post(self, request: Request, **path: Any) -> Response:
        """Send alerts to an email address or a webhook."""
        made, secret = alerts.subscribe(self.tenant, actor=self.actor, **self.body(SubscriptionSerializer))
        return Response(shown(SubscriptionSerializer, made) | {"secret": secret or None}, 201)


class OwnSubscription(_AlertView):
    @documented(SubscriptionSerializer)
    def get(self, request: Request, **path: Any) -> Response:
        """Read a subscription, without its secret."""
        return Response(shown(SubscriptionSerializer, self.subscription))

    @documented(SubscriptionSerializer, body=SubscriptionChange)
    def patch(self, request: Request, **path: Any) -> Response:
        """Change a subscription, or turn it off."""
        changed = alerts.update_subscription(
            self.subscription, actor=self.actor, **self.body(SubscriptionChange)
        )
        return Response(shown(SubscriptionSerializer, changed))

    @documented()
    def delete(self, request: Request, **path: Any) -> Response:
        """Delete a subscription and its log."""
        alerts.unsubscribe(self.subscription, actor=self.actor)
        return Response(status=204)


class OwnTestAlert(_AlertView):
    @documented(DeliverySerializer, status=201)
    def post(self, request: Request, **path: Any) -> Response:
        """Send a test alert. Read its delivery to see how it went."""
        return Response(_delivery(alerts.send_test(self.subscription, actor=self.actor)), 201)


class OwnSigningSecret(_AlertView):
    @documented(SigningSecret)
    def post(self, request: Request, **path: Any) -> Response:
        """Make a new signing secret. The old one also signs for 24 hours."""
        return Response({"secret": alerts.rotate_secret(self.subscription, actor=self.actor)})


class OwnReplay(_AlertView):
    @documented(Replayed)
    def post(self, request: Request, **path: Any) -> Response:
        """Send again all that has not been delivered."""
        return Response({"deliveries": alerts.replay_undelivered(self.subscription, actor=self.actor)})


class OwnDeliveries(_AlertView):
    @documented(page_of(DeliverySerializer), query=DeliveryQuery)
    def get(self, request: Request, **path: Any) -> Response:
        """List a subscription's deliveries, newest first."""
        query = self.query(DeliveryQuery)
        found = self.deliveries.filter(state=query["state"]) if "state" in query else self.deliveries
        return self.page(found, _delivery, "-id", query=query)


class OwnDelivery(_AlertView):
    @documented(DeliverySerializer)
    def get(self, request: Request, delivery_id: int, **path: Any) -> Response:
        """Read a delivery with its attempts."""
        return Response(_delivery(self.find(self.deliveries, id=delivery_id)))


class OwnDeliveryReplay(_AlertView):
    @documented(DeliverySerializer)
    def post(self, request: Request, delivery_id: int, **path: Any) -> Response:
        """Send one delivery again, under the same webhook-id."""
        return Response(
            _delivery(alerts.replay(self.find(self.deliveries, id=delivery_id), actor=self.actor))
        )


class AlertSettings(TenantView):
    @documented(AlertSettingsSerializer)
    def get(self, request: Request, slug: str) -> Response:
        """Read the balance at which a tenant is alerted."""
        return Response(Account.objects.values("low_balance").get(pk=self.tenant.pk))

    @documented(AlertSettingsSerializer, body=AlertSettingsSerializer)
    def patch(self, request: Request, slug: str) -> Response:
        """Set the balance at which a tenant is alerted."""
        if body := self.body(AlertSettingsSerializer):
            alerts.set_low_balance(self.tenant, body["low_balance"], actor=self.actor)
        return self.get(request, slug)


_ONE = "subscriptions/<int:id>"
OWN_VIEWS: dict[str, type[View]] = {
    "alerts": OwnAlerts,
    "subscriptions": OwnSubscriptions,
    _ONE: OwnSubscription,
    f"{_ONE}/test": OwnTestAlert,
    f"{_ONE}/rotate-secret": OwnSigningSecret,
    f"{_ONE}/replay": OwnReplay,
    f"{_ONE}/deliveries": OwnDeliveries,
    f"{_ONE}/deliveries/<int:delivery_id>": OwnDelivery,
    f"{_ONE}/deliveries/<int:delivery_id>/replay": OwnDeliveryReplay,
}
# The same again, for the tenant in the path.
TENANT_VIEWS: dict[str, type[View]] = {
    route: type(view.__name__.replace("Own", "Tenant"), (TenantView, view), {"__module__": __name__})
    for route, view in OWN_VIEWS.items()
} | {"alert-settings": AlertSettings}
