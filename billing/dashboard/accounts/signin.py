"""Signing in. An operator's password alone never starts a session: a code from an authenticator must follow."""

import time
from base64 import b32encode
from urllib.parse import urlencode

from django.contrib import auth, messages
from django.contrib.auth.models import User
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_GET, require_POST
from django_otp.plugins.otp_totp.models import TOTPDevice
lazy import segno

from billing.dashboard.access import SignedInRequest, actor_of, is_operator, signed_in
from billing.dashboard.accounts.forms import CodeForm, SignInForm
from billing.dashboard.accounts.links import redeem_operator_link
from billing.models import AuditEvent

RECENT_SECONDS = 15 * 60


@never_cache
def sign_in(request: HttpRequest) -> HttpResponse:
    form = SignInForm(request)
    if not form.is_valid():
        return render(request, "accounts/sign_in.html", {"form": form})
    if not is_operator(form.user):
        return start_session(request, form.user)
    request.session.cycle_key()
    request.session["awaiting_code"] = [form.user.pk, form.user.get_session_auth_hash(), time.time()]
    return redirect(f"{reverse('sign-in-code')}?{urlencode({'next': _next_path(request)})}")


@never_cache
def sign_in_code(request: HttpRequest) -> HttpResponse:
    user_id, password_hash, since = request.session.get("awaiting_code", [None, "", 0])
    user = User.objects.filter(pk=user_id, is_active=True).first()
    if not user or user.get_session_auth_hash() != password_hash or time.time() - since > RECENT_SECONDS:
        return redirect("sign-in")
    device = TOTPDevice.objects.filter(user=user, confirmed=True).first() or _new_device(request, user)
    form = CodeForm(request.POST or None)
    if not _verify(form, device):
        return _ask_for_code(request, form, device)
    del request.session["awaiting_code"]
    return start_session(request, user)


@signed_in
def set_up_authenticator(request: SignedInRequest) -> HttpResponse:
    if not is_operator(request.user):
        return redirect("account")
    if time.time() - request.session.get("signed_in_at", 0) > RECENT_SECONDS:
        messages.info(request, "Sign in again, by password or by operator link, to change the authenticator.")
        return redirect(f"{reverse('sign-in')}?{urlencode({'next': request.path})}")
    device, form = _new_device(request, request.user), CodeForm(request.POST or None)
    if not _verify(form, device):
        return _ask_for_code(request, form, device)
    messages.success(request, "The authenticator is set up. Password sign-in will ask for its code.")
    return redirect("account")


@require_GET
@never_cache
def open_operator_link(request: HttpRequest, secret: str) -> HttpResponse:
    if not (user := redeem_operator_link(secret)):
        return render(request, "accounts/dead_link.html", {"kind": "operator"}, status=410)
    response = start_session(request, user)
    request.session["by_link"] = True
    return response


@require_POST
def sign_out(request: HttpRequest) -> HttpResponse:
    auth.logout(request)
    return redirect("sign-in")


def start_session(request: HttpRequest, user: User) -> HttpResponse:
    auth.login(request, user)
    request.session.update({"signed_in_at": time.time(), "by_link": False})
    request.session.clear_expired()
    return redirect(_next_path(request))


def came_by_link_just_now(request: HttpRequest) -> bool:
    session = request.session
    return bool(session.get("by_link")) and time.time() - session["signed_in_at"] < RECENT_SECONDS


def _next_path(request: HttpRequest) -> str:
    path = request.GET.get("next", "")
    on_this_site = path.startswith("/") and url_has_allowed_host_and_scheme(path, allowed_hosts=None)
    return path if on_this_site and len(path) <= 2000 else "/"


def _new_device(request: HttpRequest, user: User) -> TOTPDevice:
    """One that is being set up. It belongs to this session, so nobody else has seen its secret."""
    unconfirmed = TOTPDevice.objects.filter(user=user, confirmed=False)
    if not (device := unconfirmed.filter(pk=request.session.get("new_device")).first()):
        unconfirmed.delete()
        device = TOTPDevice.objects.create(user=user, confirmed=False, name="Authenticator")
        request.session["new_device"] = device.pk
    return device


@transaction.atomic
def _verify(form: CodeForm, device: TOTPDevice) -> bool:
    """The first right code from a new authenticator makes it the only one."""
    if not form.is_valid():
        return False
    # The lock makes a code good once, and makes each wrong one count towards the wait.
    device = TOTPDevice.objects.select_for_update().get(pk=device.pk)
    if not device.verify_is_allowed()[0]:
        form.add_error("code", "Each wrong code doubles the wait before the next. Try again shortly.")
    elif not device.verify_token(form.cleaned_data["code"].replace(" ", "")):
        form.add_error("code", "That code is wrong or already used. Enter the next one that the app shows.")
    elif not device.confirmed:
        TOTPDevice.objects.filter(user=device.user).exclude(pk=device.pk).delete()
        TOTPDevice.objects.filter(pk=device.pk).update(confirmed=True)
        AuditEvent.record(actor_of(device.user), "operator.authenticator", device.user.get_username())
    return not form.errors


def _ask_for_code(request: HttpRequest, form: CodeForm, device: TOTPDevice) -> HttpResponse:
    if device.confirmed:
        return render(request, "accounts/code.html", {"form": form})
    picture = segno.make(device.config_url).svg_data_uri(scale=4, light="#fff")
    context = {"form": form, "picture": picture, "secret": b32encode(device.bin_key).decode()}
    return render(request, "accounts/authenticator.html", context)
