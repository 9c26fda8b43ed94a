from concurrent.futures import ThreadPoolExecutor
from typing import Any

from django.conf import settings
from django.contrib import messages
from django.contrib.auth import update_session_auth_hash
from django.contrib.auth.views import PasswordResetConfirmView
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse_lazy
from django_otp.plugins.otp_totp.models import TOTPDevice

from billing.dashboard.access import SignedInRequest, actor_of, is_operator, signed_in
from billing.dashboard.accounts import links, throttle
from billing.dashboard.accounts.forms import ChangePasswordForm, NewPasswordForm, ResetForm
from billing.dashboard.accounts.signin import came_by_link_just_now
from billing.models import AuditEvent, UnprovenAddress

RESET_MAILS_PER_WINDOW = 3

# Waiting for the mail server would tell a stranger which addresses have an account.
_postman = ThreadPoolExecutor(1, "mail")


def ask_for_reset(request: HttpRequest) -> HttpResponse:
    form = ResetForm(request.POST or None)
    if not settings.MAIL_HOST or not form.is_valid():
        return render(request, "accounts/reset.html", {"form": form, "has_mail": bool(settings.MAIL_HOST)})
    address = form.cleaned_data["email"]
    user = links.find_user(address)
    if throttle.admit(request, "reset", address, RESET_MAILS_PER_WINDOW) and user and user.is_active:
        subject, link = "Reset your Tollbook password", links.password_link(user)
        _postman.submit(links.mail, user.email, subject, "accounts/reset.txt", link=link)
    messages.success(request, f"If {address} has an account, a link is on its way. It works for a day.")
    return redirect("sign-in")


class SetPassword(PasswordResetConfirmView):
    form_class = NewPasswordForm
    success_url = reverse_lazy("sign-in")
    extra_context = {"kind": "password"}

    def get_template_names(self) -> list[str]:
        return ["accounts/set_password.html" if self.validlink else "accounts/dead_link.html"]

    def form_valid(self, form: Any) -> HttpResponse:
        response = super().form_valid(form)
        UnprovenAddress.objects.filter(user=form.user).delete()
        throttle.forgive(self.request, "password", form.user.username)
        AuditEvent.record(actor_of(form.user), "user.password", form.user.username)
        messages.success(self.request, "The password is set. Sign in with it.")
        return response


@signed_in
def account(request: SignedInRequest) -> HttpResponse:
    user = request.user
    # An operator link is also how an operator replaces a forgotten password.
    if came_by_link_just_now(request) or not user.has_usable_password():
        form = NewPasswordForm(user, request.POST or None)
    else:
        form = ChangePasswordForm(request)
    has_authenticator = TOTPDevice.objects.filter(user=user, confirmed=True).exists()
    if not form.is_valid():
        context = {"form": form, "is_operator": is_operator(user), "has_authenticator": has_authenticator}
        return render(request, "accounts/account.html", context)
    form.save()
    update_session_auth_hash(request, user)
    AuditEvent.record(actor_of(user), "user.password", user.username)
    messages.success(request, "The password is set, and other sessions are signed out.")
    return redirect("authenticator" if is_operator(user) and not has_authenticator else "account")
