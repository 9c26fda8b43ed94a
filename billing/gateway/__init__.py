"""The gateway: a plain ASGI app beside Django, at /p/<upstream>/<the provider's path>."""
