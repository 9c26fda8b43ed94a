"""Filling in a page's form as a browser would: what is not typed is sent as the page gave it."""


def as_given(client, path):
    given = {field.name: field.value() for field in client.get(path).context["form"]}
    return {name: value for name, value in given.items() if value is not None and value is not False}


def submit(client, path, **typed):
    return client.post(path, as_given(client, path) | typed, follow=True)


def errors(response):
    return {name: " ".join(messages) for name, messages in response.context["form"].errors.items()}
