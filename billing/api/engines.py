from typing import Any

from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from billing.api.fields import Credits, ModelBody, Usd
from billing.api.paging import PageQuery
from billing.api.schema import documented, page_of
from billing.api.views import TenantView, View, shown
from billing.engines import fitting, health, queue
from billing.models import Engine
from tenants.models import Scope


class EngineSerializer(ModelBody):
    paused = serializers.BooleanField(read_only=True)

    class Meta:
        model = Engine
        fields = [*fitting.EDITABLE, "paused", "paused_at", "pause_reason", "created_at"]
        extra_kwargs: dict[str, dict] = {"name": {"validators": []}}  # the service says whether it is taken
        validators: list[Any] = []


class OfferedEngine(EngineSerializer):
    class Meta(EngineSerializer.Meta):
        fields = [name for name in fitting.EDITABLE if name != "pause_after"] + ["paused"]


class EngineHealth(serializers.Serializer):
    """Of its attempts at the provider, on its present model, in the last 30 days."""

    sampled = serializers.IntegerField(help_text="How many of the latest the percentiles rank.")
    percentiles_ms = serializers.DictField(child=serializers.IntegerField())
    timeouts = serializers.IntegerField()
    timeout_credits = Credits()
    timeout_usd = Usd()


class EngineWithHealth(EngineSerializer):
    health = EngineHealth()

    class Meta(EngineSerializer.Meta):
        fields = [*EngineSerializer.Meta.fields, "health"]


class Engines(View):
    @documented(page_of(EngineSerializer), query=PageQuery)
    def get(self, request: Request) -> Response:
        """List engines."""
        return self.page(Engine.objects.filter(retired_at=None), EngineSerializer, "name", "id")

    @documented(EngineSerializer, body=EngineSerializer, status=201)
    def post(self, request: Request) -> Response:
        """Add an engine.

        Its attempts × timeout + back-off must fit in its deadline.
        """
        engine = fitting.create_engine(actor=self.actor, **self.body(EngineSerializer))
        return Response(shown(EngineSerializer, engine), 201)


class _EngineView(View):
    def live(self, name: str) -> Engine:
        return self.find(Engine.objects.all(), name=name, retired_at=None)


class OneEngine(_EngineView):
    @documented(EngineWithHealth)
    def get(self, request: Request, name: str) -> Response:
        """Read an engine, with its durations and what its timeouts have cost."""
        engine = self.live(name)
        return Response(shown(EngineSerializer, engine) | {"health": health.health_of(engine)})

    @documented(EngineSerializer, body=EngineSerializer)
    def patch(self, request: Request, name: str) -> Response:
        """Change an engine.

        A new `model` needs `timeout_seconds` and `max_output_tokens` with it.
        """
        engine = fitting.update_engine(self.live(name), actor=self.actor, **self.body(EngineSerializer))
        return Response(shown(EngineSerializer, engine))

    @documented()
    def delete(self, request: Request, name: str) -> Response:
        """Retire an engine. Its calls in flight finish, and those that wait fail at no charge."""
        fitting.retire_engine(self.live(name), actor=self.actor)
        return Response(status=204)


class PauseEngine(_EngineView):
    @documented(EngineSerializer)
    def post(self, request: Request, name: str) -> Response:
        """Pause an engine. It still takes calls, and they wait."""
        return Response(shown(EngineSerializer, fitting.pause_engine(self.live(name), actor=self.actor)))


class ResumeEngine(_EngineView):
    @documented(EngineSerializer)
    def post(self, request: Request, name: str) -> Response:
        """Resume an engine that is paused."""
        return Response(shown(EngineSerializer, fitting.resume_engine(self.live(name), actor=self.actor)))


class TenantEngines(TenantView):
    scopes = {"GET": Scope.QUEUE}

    @documented(page_of(OfferedEngine), query=PageQuery)
    def get(self, request: Request, slug: str) -> Response:
        """List the engines that this key may queue calls on."""
        key_id = "" if self.bearer.is_operator else self.bearer.key.id
        allowed = [engine.pk for engine in queue.engines_for(self.bearer.catalog, self.tenant.pk, key_id)]
        return self.page(Engine.objects.filter(pk__in=allowed), OfferedEngine, "name", "id")
