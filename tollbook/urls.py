from django.urls import include, path

from tollbook import metrics

urlpatterns = [
    path("metrics", metrics.view, name="metrics"),
    path("api/v1/", include("billing.api.urls")),
    path("admin/", include("billing.admin.urls")),
    path("", include("billing.dashboard.urls")),
]
