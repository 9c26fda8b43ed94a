from typing import NamedTuple


class Link(NamedTuple):
    section: str
    label: str
    url_name: str  # takes the tenant's slug
    icon: str  # a symbol of static/tollbook/icons.svg
    owners_only: bool = False


TENANT_LINKS = [
    Link("", "Overview", "dashboard:overview", "overview"),
    # Section "Billing"
    # Section "Build"
    # Section "Settings"
]
