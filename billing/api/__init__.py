"""The REST API, under /api/v1. Views only translate: the rules are in `billing.services` and the book."""
