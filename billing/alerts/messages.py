"""What an alert says, to a program and to a person."""

from typing import Any

from billing.models import Alert, Event
from billing.reports import timestamp

SENTENCES = {
    Event.BALANCE_LOW: "The balance is {balance} credits, at or below the alert level of {threshold}.",
    Event.BALANCE_BLOCKED: "Calls are being refused for lack of credits: the balance is {balance}. Add credits.",
    Event.BUDGET_NEAR: "The budget of {credits} credits a {period} for {whose} is nearly used: {spent} spent.",
    Event.BUDGET_REACHED: "The budget of {credits} credits a {period} for {whose} is reached: {spent} spent.",
    Event.CREDITS_EXPIRING: "{credits} unused credits expire on {expiry}.",
    Event.JOB_SETTLED: "Job {job_id} ended as {status} and was charged {credits} credits.",
    Event.JOB_ABANDONED: "Job {job_id} was given up with no ending seen, and charged its floor of {credits} credits.",
    Event.PENDING_GROWING: "{pending:,} jobs await settlement. Check that polls are being answered.",
    Event.MODEL_UNPRICED: "{provider}/{model} lacks a price. Unpriced rows: {rows:,}. Calls refused: {refusals:,}.",
    Event.UPSTREAM_REJECTED: "The provider is rejecting the credential of upstream {upstream}. Enter a new one.",
    Event.UPSTREAM_UNFUNDED: "The provider says that the account of upstream {upstream} is out of funds. Add some.",
    Event.ENGINE_PAUSED: "Engine {engine} is paused. {reason}",
    Event.TEST: "This is a test. Alerts can reach you here.",
}


def sentence(alert: Alert) -> str:
    data, words = alert.data, SENTENCES[Event(alert.type)]
    if data.get("needed"):
        words += " A call that needed a hold of {needed} was refused."
    if data.get("rollover_cap"):
        words += " Up to {rollover_cap} roll over."
    scopes = [f"{name} {data[name]}" for name in ("key", "user") if data.get(name)]
    expiry = data.get("expires_at", "")[:16].replace("T", " at ") + " UTC"
    return words.format(**data, whose=" and ".join(scopes) or "the whole tenant", expiry=expiry)


def payload(alert: Alert) -> dict[str, Any]:
    return {
        "type": alert.type,
        "timestamp": timestamp(alert.created_at),
        "data": {"tenant": alert.tenant and alert.tenant.slug, "message": sentence(alert), **alert.data},
    }
