from billing.admin import (  # noqa: F401 (a module registers its tables as it is imported)
    audit,
    home,
)
from billing.admin.site import page, site

app_name = "admin"
urlpatterns = [
    page("", home.home, "index"),
    *site.get_urls(),
]
