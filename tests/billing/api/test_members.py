import pytest
from django.core.exceptions import ValidationError

from billing.services import members
from tests.support.api import ok, refused

MEMBERS = "/tenants/acme/members"


def test_a_member_is_added_once_changed_and_removed(api, acme):
    member = ok(api.post(MEMBERS, {"email": "Ann@Example.com", "role": "viewer"}), 201)

    assert not acme.memberships.get().user.has_usable_password()
    assert "already" in refused(api.post(MEMBERS, {"email": "ann@example.com", "role": "owner"}), 409)
    assert api.all(MEMBERS) == [member]
    assert ok(api.patch(f"{MEMBERS}/{member['id']}", {"role": "owner"}))["role"] == "owner"
    assert api.delete(f"{MEMBERS}/{member['id']}").status_code == 204
    assert api.all(MEMBERS) == []


def test_owners_cannot_leave_a_tenant_with_no_owner(acme):
    only = members.add_member(acme, email="ann@example.com", role="owner", actor="cli:root")

    with pytest.raises(ValidationError, match="no owner"):
        members.change_role(only, role="viewer", actor="user:ann", by_operator=False)
    with pytest.raises(ValidationError, match="no owner"):
        members.remove_member(only, actor="user:ann", by_operator=False)
    assert acme.memberships.get().role == "owner"
