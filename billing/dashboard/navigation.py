from typing import NamedTuple


class Link(NamedTuple):
    section: str
    label: str
    url_name: str  # takes the tenant's slug
    icon: str  # a symbol of static/tollbook/icons.svg
    owners_only: bool = False


TENANT_LINKS = [
    Link("", "Overview", "dashboard:overview", "overview"),
    Link("", "Activity", "dashboard:activity", "activity"),
    Link("", "Open holds", "dashboard:holds", "clock"),
    Link("", "Queued calls", "dashboard:tasks", "queue"),
    Link("Billing", "Credits", "dashboard:credits", "coins"),
    Link("Billing", "Statements", "dashboard:statements", "document"),
    Link("Billing", "Budgets", "dashboard:budgets", "gauge", owners_only=True),
    Link("Billing", "Prices", "dashboard:prices", "tag"),
    Link("Build", "First call", "dashboard:first-call", "code"),
    Link("Build", "API keys", "dashboard:keys", "key", owners_only=True),
    Link("Settings", "Alerts", "dashboard:alerts", "bell", owners_only=True),
    Link("Settings", "Members", "dashboard:members", "people", owners_only=True),
]
