from django.urls import include, path

from billing.dashboard import home
from billing.dashboard.accounts import passwords, signin
from billing.dashboard.pages import overview

tenant_patterns = [
    path("", overview.overview, name="overview"),
]

urlpatterns = [
    path("", home.home, name="home"),
    path("t/", home.tenants, name="tenants"),
    path("t/<slug:slug>/", include((tenant_patterns, "dashboard"))),
    path("sign-in", signin.sign_in, name="sign-in"),
    path("sign-in/code", signin.sign_in_code, name="sign-in-code"),
    path("sign-in/link/<slug:secret>", signin.open_operator_link, name="operator-link"),
    path("sign-out", signin.sign_out, name="sign-out"),
    path("password", passwords.ask_for_reset, name="password-reset"),
    path("password/<slug:uidb64>/<slug:token>", passwords.SetPassword.as_view(), name="password-set"),
    path("account", passwords.account, name="account"),
    path("account/authenticator", signin.set_up_authenticator, name="authenticator"),
]
