from typing import Any

from django.conf import settings
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from billing.api.fields import Body, ModelBody, Usd
from billing.api.paging import PageQuery
from billing.api.schema import documented, page_of
from billing.api.views import View, shown
from billing.services import upstreams
from providers.adapters import ADAPTERS
from providers.models import Upstream


class Poll(Body):
    """How the upstream's jobs are polled, where it differs from the defaults."""

    max_attempts = serializers.IntegerField(required=False)
    max_concurrent = serializers.IntegerField(required=False)
    initial_seconds = serializers.FloatField(required=False)
    max_seconds = serializers.FloatField(required=False)


class UpstreamSerializer(ModelBody):
    provider = serializers.ChoiceField(
        sorted(ADAPTERS), error_messages={"invalid_choice": f"Use one of: {', '.join(sorted(ADAPTERS))}."}
    )
    credential = serializers.CharField(write_only=True, allow_blank=True, help_text="Never shown again.")
    model_names = serializers.DictField(
        child=serializers.CharField(), required=False, help_text="Azure deployment → model."
    )
    poll = Poll(required=False)
    hold_ceilings_usd = serializers.DictField(
        child=Usd(), required=False, help_text="By endpoint: the hold for a request of unknown size."
    )
    url = serializers.SerializerMethodField(help_text="Where tenants point the provider's SDK.")

    class Meta:
        model = Upstream
        fields = [*upstreams.EDITABLE, "credential", "url", "created_at", "retired_at"]
        extra_kwargs: dict[str, dict] = {"name": {"validators": []}}  # the service says whether it is taken
        validators: list[Any] = []

    def get_url(self, upstream: Upstream) -> str:
        return f"{settings.PUBLIC_URL}/p/{upstream.name}"


class UpstreamQuery(PageQuery):
    retired = serializers.BooleanField(default=False, help_text="List the retired ones instead.")


class Upstreams(View):
    @documented(page_of(UpstreamSerializer), query=UpstreamQuery)
    def get(self, request: Request) -> Response:
        """List upstreams."""
        query = self.query(UpstreamQuery)
        found = Upstream.objects.filter(retired_at__isnull=not query["retired"])
        return self.page(found, UpstreamSerializer, "name", "id", query=query)

    @documented(UpstreamSerializer, body=UpstreamSerializer, status=201)
    def post(self, request: Request) -> Response:
        """Add an account with a provider."""
        upstream = upstreams.create_upstream(actor=self.actor, **self.body(UpstreamSerializer))
        return Response(shown(UpstreamSerializer, upstream), 201)


class OneUpstream(View):
    @documented(UpstreamSerializer)
    def get(self, request: Request, name: str) -> Response:
        """Read an upstream, without its credential."""
        return Response(shown(UpstreamSerializer, self._live(name)))

    @documented(UpstreamSerializer, body=UpstreamSerializer)
    def patch(self, request: Request, name: str) -> Response:
        """Change an upstream. It keeps its name and its provider."""
        upstream = upstreams.update_upstream(
            self._live(name), actor=self.actor, **self.body(UpstreamSerializer)
        )
        return Response(shown(UpstreamSerializer, upstream))

    @documented()
    def delete(self, request: Request, name: str) -> Response:
        """Retire an upstream. It takes no more calls, and its jobs still finish."""
        upstreams.retire_upstream(self._live(name), actor=self.actor)
        return Response(status=204)

    def _live(self, name: str) -> Upstream:
        return self.find(Upstream.objects.all(), name=name, retired_at=None)
