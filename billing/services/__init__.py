"""What people change. The API, the pages and the command line all call these.

Each function validates, makes its change and writes its audit event in one transaction. Bad input raises
Django's `ValidationError`, by field; the book says no with `Refused`. The caller decides who may ask.
"""
