from billing.admin import (  # noqa: F401 (a module registers its tables as it is imported)
    attention,
    audit,
    close,
    engines,
    home,
    keys,
    lots,
    overrides,
    prices,
    rates,
    reconciliations,
    refunds,
    runners,
    tenants,
    upstreams,
    usage,
    work,
)
from billing.admin.site import page, site
from billing.dashboard.pages import alerts

app_name = "admin"
urlpatterns = [
    page("", home.home, "index"),
    page("attention", attention.attention, "attention"),
    page("margins", home.by_tenant, "margins"),
    page("usage", usage.usage, "usage"),
    page("prices/", prices.price_list, "prices"),
    page("prices/model", prices.price, "price"),
    *(page(*one) for one in alerts.PAGES),
    page("close", close.close, "close"),
    page("refund/<slug:slug>/<str:req_id>", refunds.refund, "refund"),
    page("lots/reverse/<slug:slug>/<str:req_id>", refunds.reverse, "reverse"),
    *site.get_urls(),
]
