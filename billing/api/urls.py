from django.urls import path, re_path

from billing.api import reference, tenants

TENANT = "tenants/<str:slug>"

app_name = "api"
urlpatterns = [
    path("tenants", tenants.Tenants.as_view()),
    path(TENANT, tenants.OneTenant.as_view()),
    path("schema", reference.schema, name="schema"),
    path("docs", reference.page, name="docs"),
    re_path("", reference.unknown_route),
]
