"""The filters and tags that every template has, with no `load`."""

from functools import cache
from typing import Any

from django import template
from django.core.paginator import Page
from django.forms import BaseForm, BoundField
from django.template.defaulttags import querystring
from django.templatetags.static import static
from django.urls import reverse
from django.utils.html import format_html

from billing.dashboard import formats
from billing.dashboard.charts import Chart
from billing.dashboard.navigation import TENANT_LINKS

register = template.Library()

for _format in (
    *(formats.credits, formats.signed, formats.exact, formats.usd, formats.exact_usd),
    *(formats.count, formats.compact, formats.percent, formats.words),
    *(formats.duration, formats.age, formats.day, formats.moment),
):
    register.filter(_format)

_STATES_BY_TONE = {
    "good": "succeeded active delivered top_up refund",
    "busy": "pending queued running in_flight",
    "warn": "unresolved abandoned floor suspended no_price low paused",
    "bad": "provider_error failed blocked used_up",
}
TONES = {state: tone for tone, states in _STATES_BY_TONE.items() for state in states.split()}


@register.simple_tag
def badge(state: str, tone: str = "", label: str = "") -> str:
    """A state as a word. Its tone is good, busy, warn, bad or plain."""
    tone = tone or TONES.get(state, "plain")
    return format_html('<span class="badge {}">{}</span>', tone, label or formats.words(state))


@register.simple_tag
@cache
def icon(name: str) -> str:
    sprite = static("tollbook/icons.svg")
    return format_html('<svg class="icon" aria-hidden="true"><use href="{}#{}"/></svg>', sprite, name)


@register.inclusion_tag("components/fields.html")
def fields(form: BaseForm, layout: str = "") -> dict[str, Any]:
    """A whole form, with each message beside its field. The layout "across" fills rows."""
    return {"form": form, "layout": layout}


@register.inclusion_tag("components/field.html")
def field(field: BoundField) -> dict[str, Any]:
    return {"field": field}


@register.inclusion_tag("components/chart.html")
def chart(chart: Chart) -> dict[str, Any]:
    return {"chart": chart}


@register.inclusion_tag("components/empty.html")
def empty_state(icon: str, title: str, reason: str, action: str = "", href: str = "") -> dict[str, Any]:
    return {"icon": icon, "title": title, "reason": reason, "action": action, "href": href}


@register.inclusion_tag("components/snippet.html")
def snippet(text: str, wrap: bool = False) -> dict[str, Any]:
    return {"text": text, "wrap": wrap}


@register.inclusion_tag("components/pager.html", takes_context=True)
def pager(context: template.RequestContext, page: Page, parameter: str = "page") -> dict[str, Any]:
    """For a page of Django's Paginator, chosen by `?page=`."""

    def to(number: int) -> str:
        return querystring(context, context.request.GET, **{parameter: number})

    return {
        "position": f"{page.start_index():,}–{page.end_index():,} of {page.paginator.count:,}",
        "previous_url": page.has_previous() and to(page.number - 1),
        "next_url": page.has_next() and to(page.number + 1),
    }


@register.inclusion_tag("components/navigation.html", takes_context=True)
def tenant_navigation(context: template.RequestContext) -> dict[str, Any]:
    access = context["access"]
    links = {
        reverse(link.url_name, args=[access.tenant.slug]): link
        for link in TENANT_LINKS
        if access.can_change or not link.owners_only
    }
    current = max(filter(context["request"].path.startswith, links), key=len, default="")
    return {
        "links": [{**link._asdict(), "url": url, "current": url == current} for url, link in links.items()]
    }
