from django.urls import include, path

urlpatterns = [
    path("api/v1/", include("billing.api.urls")),
    path("", include("billing.dashboard.urls")),
]
