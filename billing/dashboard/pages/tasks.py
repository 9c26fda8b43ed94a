"""Queued calls. A viewer sees how they went and what they cost, but not their inputs and outputs."""

from contextlib import suppress
from typing import Any

import msgspec
from django import forms
from django.contrib import messages
from django.db.models import Q
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from billing import catalog
from billing.book import Caller, Refused
from billing.dashboard.access import TenantRequest, owner_page, tenant_page
from billing.engines import inputs, queue
from billing.ids import new_id
from billing.models import Engine, Task
from billing.nesting import shallow
from billing.text import clean
from tenants.models import Tenant

PAGE_SIZE = 50
SHOWN_CHARACTERS = 50_000
EXAMPLE = '{"messages": [{"role": "user", "content": "Hello"}]}'


class TaskForm(forms.Form):
    token = forms.CharField(
        widget=forms.HiddenInput, initial=new_id, max_length=100
    )  # a resent form queues once
    engine = forms.ChoiceField()
    input = forms.CharField(
        initial=EXAMPLE,
        widget=forms.Textarea({"rows": 10, "spellcheck": "false"}),
        help_text="The provider’s request body, as JSON. The engine sets the model and caps the output.",
    )
    user = forms.CharField(
        label="End user", required=False, max_length=200, help_text="For budgets and reports."
    )

    def __init__(self, data: Any, engines: list[Engine]) -> None:
        super().__init__(data)
        self.fields["engine"] = forms.ChoiceField(
            choices=[(e.name, f"{e.name} · {e.model}") for e in engines]
        )

    def clean_input(self) -> dict[str, Any]:
        try:
            return shallow(inputs.decode(self.cleaned_data["input"]))
        except (msgspec.DecodeError, ArithmeticError, RecursionError) as error:
            raise forms.ValidationError(
                f"This is not a JSON object ({error}). Write one like {EXAMPLE}"
            ) from None


@tenant_page
def tasks(request: TenantRequest, tenant: Tenant) -> HttpResponse:
    state = state if (state := request.GET.get("state", "")) in Task.State.values else ""
    listed = queue.tasks_of(tenant, state).order_by("-created_at", "id")
    if last := queue.tasks_of(tenant).filter(pk=clean(request.GET.get("after", ""))).first():
        listed = listed.filter(
            Q(created_at__lt=last.created_at) | Q(pk__gt=last.pk), created_at__lte=last.created_at
        )
    found = list(listed[: PAGE_SIZE + 1])
    context = {
        "tasks": [(task, queue.why_it_waits(task)) for task in found[:PAGE_SIZE]],
        "after": found[PAGE_SIZE - 1].pk if found[PAGE_SIZE:] else None,
        "state": state,
        "states": Task.State.values,
        "has_engines": bool(queue.engines_for(catalog.fresh(), tenant.pk)),
    }
    return render(request, "dashboard/tasks.html", context)


@owner_page
def new_task(request: TenantRequest, tenant: Tenant) -> HttpResponse:
    known = catalog.fresh()
    engines = queue.engines_for(known, tenant.pk)
    form = TaskForm(request.POST or None, engines)
    if form.is_valid():
        typed = form.cleaned_data
        caller = Caller(user=typed["user"], actor=request.access.actor)
        # With the terms in it, a form that is edited and sent again is a new call.
        key = f"{typed['token']} {typed['engine']} {typed['user']} {request.POST['input']}"
        try:
            task = queue.enqueue(known, tenant.pk, typed["engine"], typed["input"], caller, key)
        except Refused as refusal:
            form.add_error("input", str(refusal))
        else:
            return redirect("dashboard:task", tenant.slug, task.pk)
    return render(request, "dashboard/new_task.html", {"form": form, "engines": engines})


@tenant_page
def task(request: TenantRequest, tenant: Tenant, task_id: str) -> HttpResponse:
    task = get_object_or_404(queue.tasks_of(tenant), pk=task_id)
    shown = {"Input": task.input, **_reply(task)} if request.access.can_change else {}
    context = {
        "task": task,
        "wait": queue.why_it_waits(task),
        "history": task.history.all(),
        "contents": [(name, *_laid_out(text)) for name, text in reversed(shown.items()) if text],
    }
    return render(request, "dashboard/task.html", context)


@owner_page
def download(request: TenantRequest, tenant: Tenant, task_id: str) -> HttpResponse:
    task = get_object_or_404(queue.tasks_of(tenant), pk=task_id)
    text = task.input if request.GET.get("part") == "Input" else next(iter(_reply(task).values()), None)
    headers = {"content-disposition": f'attachment; filename="{task.pk}.json"'}
    return HttpResponse(text or "null", "application/json", headers=headers)


@owner_page
@require_POST
def cancel_task(request: TenantRequest, tenant: Tenant, task_id: str) -> HttpResponse:
    try:
        queue.cancel(get_object_or_404(queue.tasks_of(tenant), pk=task_id))
    except Refused as refusal:
        messages.error(request, str(refusal))
    return redirect("dashboard:task", tenant.slug, task_id)


def _reply(task: Task) -> dict[str, str | None]:
    replies = queue.replies_of(task)
    named = {"Output": replies["output"], "The provider’s error": replies["error_body"]}
    return {name: text for name, text in named.items() if text}


def _laid_out(text: str) -> tuple[str, bool]:
    """As much of it as is shown, and whether there is more."""
    if len(text) <= SHOWN_CHARACTERS:
        with suppress(msgspec.DecodeError, RecursionError):
            text = msgspec.json.format(text)
    return text[:SHOWN_CHARACTERS], len(text) > SHOWN_CHARACTERS
