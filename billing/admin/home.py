from django.http import HttpResponse
from django.shortcuts import render

from billing.admin.site import OperatorRequest


def home(request: OperatorRequest) -> HttpResponse:
    return render(request, "admin/base.html")
