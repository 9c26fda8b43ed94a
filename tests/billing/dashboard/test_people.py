"""Signing in, passwords, the second factor, operator links, members and invitations."""

import io
import re
from datetime import timedelta

import pytest
from django.contrib.auth.models import User
from django.core import mail
from django.core.management import CommandError, call_command
from django.db.models import F
from django.test import Client
from django_otp.oath import totp
from django_otp.plugins.otp_totp.models import TOTPDevice

from billing.dashboard.accounts import throttle
from billing.models import Attempt, Invitation, OperatorLink
from tests.billing.dashboard.conftest import text_of
from tests.support.books import TenantFactory
from tests.support.gateway import wait_for
from tests.support.pages import client_as, person

PASSWORD = "a long way round"
NEW = {"new_password1": "another way round", "new_password2": "another way round"}


@pytest.fixture
def outbox(settings):
    settings.MAIL_HOST = "localhost"
    settings.MAILERS = {"default": {"BACKEND": "django.core.mail.backends.locmem.EmailBackend"}}
    return mail.outbox


def sign_in(user, password=PASSWORD, client=None, query="", **extra):
    return (client or Client()).post(
        f"/sign-in{query}", {"username": user.email, "password": password}, **extra
    )


def printed(*command):
    call_command(*command, stdout=(output := io.StringIO()))
    return output.getvalue().strip()


def link_in(text):
    return re.search(r"http://\S+/(?:join|password)/[\w/-]+", text)[0]


def invite(client, email="New@Example.com", role="viewer", slug="acme"):
    return client.post(f"/t/{slug}/members", {"email": email, "role": role})


def test_a_member_signs_in_lands_on_the_tenant_and_signs_out(acme):
    user, client = person("viewer", acme, PASSWORD), Client()
    user.email = user.email.upper()

    assert "do not match" in text_of(sign_in(user, "wrong"))
    assert sign_in(user, client=client, follow=True).redirect_chain[-1][0] == "/t/acme/"
    assert sign_in(user, query="?next=/t/acme/holds").url == "/t/acme/holds"
    assert sign_in(user, query="?next=//elsewhere.example").url == "/"
    client.post("/sign-out")
    assert client.get("/t/acme/").status_code == 302
    assert "no open tenant" in text_of(sign_in(person("outsider", password=PASSWORD)))


def test_a_person_in_two_tenants_chooses_among_just_those(acme, owner):
    TenantFactory(slug="hidden")
    owner.user.memberships.create(tenant=TenantFactory(slug="globex"), role="viewer")

    page = text_of(owner.get("/", follow=True))

    assert "acme" in page and "globex" in page and "hidden" not in page


def test_guesses_are_throttled_by_account_and_by_address(acme, monkeypatch):
    user, other = person("owner", acme, PASSWORD), person("owner", acme, PASSWORD)
    for guess in range(throttle.PER_ACCOUNT):
        sign_in(user, "wrong", REMOTE_ADDR=f"192.0.2.{guess}")

    assert "too many tries" in text_of(sign_in(user))
    assert sign_in(other).status_code == 302
    monkeypatch.setattr(throttle, "PER_ADDRESS", 1)
    assert "too many tries" in text_of(sign_in(other, REMOTE_ADDR="192.0.2.1"))
    Attempt.objects.update(at=F("at") - throttle.WINDOW)
    assert sign_in(user).status_code == 302


def test_a_reset_link_is_mailed_works_once_and_ends_other_sessions(acme, owner, outbox):
    for address in ("nobody@example.com", owner.user.email):
        asked = Client().post("/password", {"email": address}, headers={"host": "other.example"}, follow=True)
        assert f"If {address} has an account" in text_of(asked)
    (message,) = wait_for(lambda: outbox)
    link, client = link_in(message.body), Client()
    assert message.to == [owner.user.email] and "other.example" not in link

    form = client.get(link).url
    assert "too short" in text_of(client.post(form, dict.fromkeys(NEW, "short")))
    client.post(form, NEW)

    assert sign_in(owner.user, NEW["new_password1"]).status_code == 302
    assert "no longer works" in text_of(Client().get(link, follow=True))
    assert owner.get("/t/acme/").status_code == 302


def test_without_mail_the_operator_prints_a_reset_link(acme):
    user, client = person("owner", acme), Client()
    assert "tollbook password-link" in text_of(client.get("/password"))

    client.post(client.get(printed("password_link", user.email)).url, NEW)

    assert sign_in(user, NEW["new_password1"]).status_code == 302
    with pytest.raises(CommandError, match="Nobody signs in as"):
        printed("password_link", "nobody")


def test_changing_a_password_takes_the_current_one(acme):
    user, client = person("owner", acme, PASSWORD), Client()
    sign_in(user, client=client)

    assert "not the current password" in text_of(client.post("/account", NEW | {"old_password": "wrong"}))
    assert "The password is set" in text_of(
        client.post("/account", NEW | {"old_password": PASSWORD}, follow=True)
    )


def test_an_operators_password_needs_a_code_and_a_code_works_once(acme):
    operator, first, second = person("operator", password=PASSWORD), Client(), Client()
    assert "Set up an authenticator" in text_of(sign_in(operator, client=first, follow=True))
    assert first.get("/t/acme/").status_code == 302
    key = TOTPDevice.objects.get().bin_key
    code = totp(key)

    first.post("/sign-in/code", {"code": f"{code:06d}"})

    assert first.get("/t/acme/").status_code == 200
    assert "Enter your code" in text_of(sign_in(operator, client=second, follow=True))
    assert "wrong or already used" in text_of(second.post("/sign-in/code", {"code": f"{code:06d}"}))
    TOTPDevice.objects.update(throttling_failure_count=12)
    assert "doubles the wait" in text_of(second.post("/sign-in/code", {"code": f"{totp(key, drift=1):06d}"}))
    assert second.get("/t/acme/").status_code == 302
    assert Client().post("/sign-in/code", {"code": f"{code:06d}"}).url == "/sign-in"


def test_an_operator_link_works_once_and_for_an_hour(acme):
    link, stale, client = printed("operator_link", "--next", "/t/acme/"), printed("operator_link"), Client()

    assert client.head(link).status_code == 405  # a link checker does not use it up
    assert "Available" in text_of(client.get(link, follow=True))
    assert Client().get(link).status_code == 410
    OperatorLink.objects.update(expires_at=F("expires_at") - timedelta(hours=1))
    assert Client().get(stale).status_code == 410
    with pytest.raises(CommandError, match="not an active operator"):
        printed("operator_link", "--user", person("owner", acme).email, "--create")


def test_an_operator_link_replaces_a_lost_password_and_authenticator(database):
    operator, client = person("operator", password=PASSWORD), Client()
    TOTPDevice.objects.create(user=operator)
    assert client_as("operator").get("/account/authenticator").url.startswith("/sign-in")
    client.get(printed("operator_link"))

    client.post("/account", NEW)
    client.get("/account/authenticator")
    fresh = TOTPDevice.objects.get(confirmed=False)
    client.post("/account/authenticator", {"code": f"{totp(fresh.bin_key):06d}"})

    assert TOTPDevice.objects.get(confirmed=True) == fresh
    assert User.objects.get(pk=operator.pk).check_password(NEW["new_password1"])


def test_an_invitation_makes_an_account_once(owner):
    replaced, link, guest = link_in(invite(owner).text), link_in(invite(owner).text), Client()

    assert "You have joined" in text_of(guest.post(link, NEW, follow=True))

    assert User.objects.get(email="new@example.com").memberships.get().role == "viewer"
    assert [Client().get(url).status_code for url in (link, replaced)] == [410, 410]
    assert "a member already" in text_of(invite(owner))
    assert "Enter a valid email" in text_of(invite(owner, "nobody"))


def test_an_invitation_never_opens_an_account_that_exists(acme, owner):
    known = client_as("owner", TenantFactory())
    link = link_in(invite(owner, known.user.email).text)

    for other in (Client(), owner):
        assert "Sign in with it to accept" in text_of(other.post(link, NEW))
    assert known.get("/t/acme/").status_code == 404
    assert known.post(link).url == "/t/acme/"


def test_a_mailed_invitation_is_not_shown_and_can_be_withdrawn(owner, outbox):
    assert invite(owner).status_code == 302
    link = link_in(outbox[0].body)
    assert "Join Acme" in text_of(Client().get(link))

    owner.post(f"/t/acme/members/invitations/{Invitation.objects.get().pk}/withdraw")

    assert Client().get(link).status_code == 410


def test_roles_change_and_an_owner_always_remains(acme, owner):
    viewer = client_as("viewer", acme)
    mine, theirs = (f"/t/acme/members/{client.user.memberships.get().pk}" for client in (owner, viewer))

    for change in ({"role": "viewer"}, {"remove": ""}):
        assert "This would leave no owner" in text_of(owner.post(mine, change, follow=True))
    assert "not a valid choice" in text_of(owner.post(theirs, {"role": "king"}, follow=True))
    owner.post(theirs, {"role": "owner"})
    viewer.post(mine, {"remove": ""})

    assert (owner.get("/t/acme/").status_code, viewer.get("/t/acme/keys").status_code) == (404, 200)
