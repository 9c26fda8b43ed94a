from typing import Any

from django.conf import settings
from django.http import HttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.serializers import CharField, IntegerField

from billing.api import wire
from billing.api.fields import Body, Credits, ModelBody, Moment, optional_text
from billing.api.paging import PageQuery
from billing.api.reservations import Labels
from billing.api.schema import documented, page_of
from billing.api.views import TenantView, shown
from billing.engines import queue
from billing.gateway.intake import read_caller
from billing.models import Task, TaskAttempt
from billing.money import ZERO
from providers.adapters import base
from tenants.models import Scope

COPIED = ("id", "state", "user", "tags", "key_id", "attempts", "cancel_requested")
TIMES = ("created_at", "deadline_at", "ended_at", "erased_at")


@extend_schema_field(OpenApiTypes.OBJECT)
class JsonObject(serializers.Field):
    def to_internal_value(self, data: Any) -> dict[str, Any]:
        if not isinstance(data, dict):
            raise serializers.ValidationError("Give a JSON object, in the provider's own format.")
        return data


class NewTask(Body):
    engine = CharField(max_length=60)
    input = JsonObject(
        help_text="The provider's request body. The engine sets its model and caps its output."
    )
    user = optional_text()
    tags = Labels(child=optional_text(), required=False)


class Wait(serializers.Serializer):
    code = CharField()
    message = CharField()


class Failure(Wait):
    http_status = IntegerField(allow_null=True)


class TaskSummary(ModelBody):
    engine = CharField()
    waiting_for = Wait(allow_null=True, help_text="Why it is queued.")
    error = Failure(allow_null=True, help_text="Why it failed.")
    req_id = CharField(allow_null=True, help_text="Of its last attempt.")
    venue = CharField(allow_null=True, help_text="Of its last attempt: cloud or runner.")
    credits = Credits(help_text="What its attempts were charged.")

    class Meta:
        model = Task
        fields = [*COPIED, "engine", "waiting_for", "error", "req_id", "venue", "credits", *TIMES]


class AttemptSerializer(ModelBody):
    credits = Credits(allow_null=True)
    started_at = Moment()

    class Meta:
        model = TaskAttempt
        exclude = ["task", "engine", "runner_id", "usd"]


class WholeTask(TaskSummary):
    history = AttemptSerializer(
        many=True, help_text="Its attempts. Each `req_id` has a record in the ledger."
    )
    input = JsonObject(allow_null=True)
    output = JsonObject(allow_null=True, help_text="The provider's reply, once it has succeeded.")
    error_body = JsonObject(allow_null=True, help_text="The provider's reply, if that was an error.")

    class Meta(TaskSummary.Meta):
        fields = [*TaskSummary.Meta.fields, "history", "input", "output", "error_body"]


class TaskQuery(PageQuery):
    state = serializers.ChoiceField(Task.State.choices, required=False)
    engine = CharField(required=False)


def summary(task: Task) -> dict[str, Any]:
    error = {"code": task.error, "message": task.message, "http_status": task.http_status}
    return {
        **{name: getattr(task, name) for name in COPIED},
        "engine": task.engine.name,
        "waiting_for": queue.why_it_waits(task),
        "error": error if task.state == Task.State.FAILED else None,
        "req_id": task.req_id or None,
        "venue": task.venue or None,
        "credits": vars(task).get("credits") or ZERO,
        **{name: getattr(task, name) for name in TIMES},
    }


def whole(task: Task, status: int = 200) -> HttpResponse:
    history = list(task.history.filter(number__lte=task.attempts)) if task.attempts else []
    known = summary(task) | {
        "credits": sum((attempt.credits or ZERO for attempt in history), ZERO),
        "history": [shown(AttemptSerializer, attempt) for attempt in history],
    }
    contents = {"input": task.input, **queue.replies_of(task)}
    return HttpResponse(wire.with_texts(known, contents), "application/json", status=status)


class _TaskView(TenantView):
    # Inputs and outputs are more than the books, so the scope `read` is not enough.
    scopes = {"GET": Scope.QUEUE, "POST": Scope.QUEUE}

    def task(self, id: str) -> Task:
        return self.find(Task.objects.select_related("engine"), tenant=self.tenant, pk=id)


class Tasks(_TaskView):
    max_body_bytes = settings.MAX_TASK_BYTES + 2**16

    @documented(page_of(TaskSummary), query=TaskQuery)
    def get(self, request: Request, slug: str) -> Response:
        """List queued calls, newest first, without their inputs and outputs."""
        query = self.query(TaskQuery)
        tasks = queue.tasks_of(self.tenant, query.get("state", ""), query.get("engine", ""))
        return self.page(tasks, summary, "-created_at", "id", query=query)

    @documented(WholeTask, body=NewTask, status=201, idempotent=False)
    def post(self, request: Request, slug: str) -> HttpResponse:
        """Queue a call.

        It holds no credits until a worker claims it, and waits if there are too few.
        """
        body, key_id = self.body(NewTask), "" if self.bearer.is_operator else self.bearer.key.id
        headers = {name.lower(): value for name, value in request.headers.items()}
        caller = read_caller(key_id, base.Request("POST", "", headers=headers))
        caller.user, caller.tags = body.get("user") or caller.user, caller.tags | body.get("tags", {})
        caller.actor, key = self.actor, self.idempotency_key(required=False)
        task = queue.enqueue(self.bearer.catalog, self.tenant.pk, body["engine"], body["input"], caller, key)
        return whole(task, 201)


class OneTask(_TaskView):
    @documented(WholeTask)
    def get(self, request: Request, slug: str, id: str) -> HttpResponse:
        """Read a queued call, with its output and its attempts."""
        return whole(self.task(id))


class CancelTask(_TaskView):
    @documented(WholeTask)
    def post(self, request: Request, slug: str, id: str) -> HttpResponse:
        """Cancel a queued call.

        An attempt at the provider is left to finish and is charged. No other follows it.
        """
        queue.cancel(self.task(id))
        return whole(self.task(id))
