from typing import Any

from django.http import HttpResponse
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.serializers import CharField, FloatField, ListField

from billing.api import wire
from billing.api.fields import Body, Moment, optional_text
from billing.api.paging import PageQuery
from billing.api.schema import documented, page_of
from billing.api.tasks import JsonObject
from billing.api.views import View
from billing.engines import attempts, claims, inputs, runners
from billing.services import keys
from billing.services.tenants import MAX_LISTED
from tenants.models import Scope


class RunnerSerializer(Body):
    id = CharField(read_only=True)
    name = CharField(max_length=200)
    tenants = ListField(
        child=CharField(), max_length=MAX_LISTED, help_text='Slugs, or ["*"] for every tenant.'
    )
    engines = ListField(child=CharField(), max_length=MAX_LISTED)
    expires_at = Moment(required=False, allow_null=True)
    hint = CharField(read_only=True, help_text="The secret's last characters.")
    created_at = Moment(read_only=True)
    seen_at = Moment(read_only=True, allow_null=True)


class NewRunner(RunnerSerializer):
    secret = CharField(read_only=True, help_text="Shown this once, and kept nowhere.")


class Work(serializers.Serializer):
    id = CharField()
    lease_token = CharField()
    lease_seconds = FloatField(help_text="The lease lapses this long after the last heartbeat.")
    timeout_seconds = FloatField(help_text="No heartbeat keeps it longer than this.")
    tenant = CharField()
    engine = CharField()
    provider = CharField()
    endpoint = CharField()
    model = CharField()
    input = JsonObject(help_text="The request as the provider would get it.")


class Claimed(serializers.Serializer):
    task = Work(allow_null=True)


class Lease(Body):
    lease_token = CharField(max_length=100)


class Completion(Lease):
    output = JsonObject(help_text="The reply, in the provider's format, with its usage.")


class GivenBack(Lease):
    reason = optional_text(help_text="The tenant sees this, and the ledger keeps it.")


class Runners(View):
    @documented(page_of(RunnerSerializer), query=PageQuery)
    def get(self, request: Request) -> Response:
        """List runners' keys, newest first."""
        return self.page(runners.runner_keys(), runners.described, "-created_at", "id")

    @documented(NewRunner, body=RunnerSerializer, status=201)
    def post(self, request: Request) -> Response:
        """Make a runner's key. It sees only the calls of these tenants on these engines."""
        key, secret = runners.create_runner(actor=self.actor, **self.body(RunnerSerializer))
        return Response(runners.described(runners.runner_keys().get(pk=key.pk)) | {"secret": secret}, 201)


class OneRunner(View):
    @documented(RunnerSerializer)
    def get(self, request: Request, id: str) -> Response:
        """Read a runner's key, without its secret."""
        return Response(runners.described(self.find(runners.runner_keys(), pk=id)))

    @documented(RunnerSerializer, body=RunnerSerializer)
    def patch(self, request: Request, id: str) -> Response:
        """Change what a runner sees."""
        key = self.find(runners.runner_keys(), pk=id)
        runners.update_runner(key, actor=self.actor, **self.body(RunnerSerializer))
        return self.get(request, id)

    @documented()
    def delete(self, request: Request, id: str) -> Response:
        """Revoke a runner's key. The cloud takes over what it was running."""
        keys.revoke_key(self.find(runners.runner_keys(), pk=id), actor=self.actor)
        return Response(status=204)


class _RunnersOwnView(View):
    scopes = {"POST": Scope.RUNNER}


class ClaimWork(_RunnersOwnView):
    @documented(Claimed)
    def post(self, request: Request) -> HttpResponse:
        """Claim a call. `task` is null if none is waiting."""
        text = None
        if attempt := runners.claim(self.bearer.key):
            task, engine, call = attempt.task, attempt.engine, attempt.call
            work: dict[str, Any] = {
                "id": task.pk,
                "lease_token": task.lease_token,
                "lease_seconds": claims.LEASE_SECONDS,
                "timeout_seconds": engine.timeout_seconds,
                "tenant": task.tenant.slug,
                "engine": engine.name,
                "provider": call.target.provider,
                "endpoint": call.endpoint,
                "model": engine.model,
            }
            text = wire.with_texts(work, {"input": call.plan.body.decode()})
        return HttpResponse(wire.with_texts({}, {"task": text}), "application/json")


class Heartbeat(_RunnersOwnView):
    @documented(body=Lease)
    def post(self, request: Request, id: str) -> Response:
        """Keep a lease alive. After a 409, stop working on the call."""
        runners.keep_alive(self.bearer.key, id, self.body(Lease)["lease_token"])
        return Response(status=204)


class CompleteWork(_RunnersOwnView):
    max_body_bytes = attempts.MAX_OUTPUT_BYTES

    @documented(body=Completion)
    def post(self, request: Request, id: str) -> Response:
        """Return a call's output. A stale or repeated completion gets a 409, and changes nothing."""
        body = self.body(Completion)
        output = inputs.encode(body["output"])
        runners.complete(self.bearer.key, id, body["lease_token"], output, self.bearer.catalog)
        return Response(status=204)


class GiveBackWork(_RunnersOwnView):
    @documented(body=GivenBack)
    def post(self, request: Request, id: str) -> Response:
        """Give a call up, so that the cloud takes it at once."""
        body = self.body(GivenBack)
        runners.give_back(self.bearer.key, id, body["lease_token"], body.get("reason", ""))
        return Response(status=204)
