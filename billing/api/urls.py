from django.urls import path, re_path

from billing.api import jobs, reference, tenants

TENANT = "tenants/<str:slug>"

app_name = "api"
urlpatterns = [
    path("tenants", tenants.Tenants.as_view()),
    path(TENANT, tenants.OneTenant.as_view()),
    path("jobs", jobs.Jobs.as_view()),
    path("jobs/<str:req_id>", jobs.OneJob.as_view()),
    path("jobs/<str:req_id>/poll", jobs.PollJob.as_view()),
    path(f"{TENANT}/jobs", jobs.TenantJobs.as_view()),
    path(f"{TENANT}/jobs/<str:req_id>", jobs.TenantJob.as_view()),
    path("schema", reference.schema, name="schema"),
    path("docs", reference.page, name="docs"),
    re_path("", reference.unknown_route),
]
