"""The REST API, called in this process through all of Django's middleware."""

import json

import pytest
from django.test import Client

from tests.support.books import key_for


class Api:
    """`api.post("/tenants", {...}, key="an Idempotency-Key")`, with paths under /api/v1."""

    def __init__(self, secret):
        self.secret = secret

    def as_key(self, tenant, **fields):
        """The same API, called with a new key of that tenant."""
        return Api(key_for(tenant, **fields))

    def request(self, method, path, body=b"", key=None):
        headers = {"authorization": f"Bearer {self.secret}"} | ({"idempotency-key": key} if key else {})
        data = body if isinstance(body, bytes) else json.dumps(body)
        url = path if path.startswith("http") else f"/api/v1{path}"
        return Client().generic(method, url, data, "application/json", headers=headers)

    def get(self, path):
        return self.request("GET", path)

    def post(self, path, body=b"", key=None):
        return self.request("POST", path, body, key)

    def patch(self, path, body):
        return self.request("PATCH", path, body)

    def delete(self, path):
        return self.request("DELETE", path)

    def all(self, path):
        """Every item of a list, page after page."""
        items = []
        while path:
            page = ok(self.get(path))
            items, path = items + page["results"], page["next"]
        return items


def ok(response, status=None):
    """The body of a reply that succeeded."""
    assert response.status_code in ([status] if status else [200, 201]), response.content
    return response.json()


def refused(response, status):
    """The message of a refusal."""
    assert response.status_code == status, response.content
    return response.json()["error"]["message"]


@pytest.fixture
def api(database):
    """Called with an operator's key."""
    return Api(key_for(None, scopes=["operator"]))
