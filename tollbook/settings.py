"""Settings, all read from the environment and the data folder."""

import os
from pathlib import Path

import dj_database_url
import platformdirs

from tollbook.local.postgres import Cluster
from tollbook.local.secrets import kept_secret

_package = Path(__file__).resolve().parent
# A wheel carries the templates and static files inside the package; a checkout has them beside it.
_assets = _package if (_package / "templates").is_dir() else _package.parent

DATA_DIR = Path(os.environ.get("TOLLBOOK_DATA_DIR") or platformdirs.user_data_dir("tollbook")).resolve()
PUBLIC_URL = os.environ.get("TOLLBOOK_PUBLIC_URL", "http://127.0.0.1:8000").rstrip("/")
SECRET_KEY = os.environ.get("TOLLBOOK_SECRET_KEY") or kept_secret(DATA_DIR / "secret.key")
# The first key encrypts provider credentials; the others still decrypt.
ENCRYPTION_KEYS = (
    os.environ.get("TOLLBOOK_ENCRYPTION_KEYS") or kept_secret(DATA_DIR / "encryption.key")
).split(",")
JOBS_ENABLED = os.environ.get("TOLLBOOK_JOBS", "on") != "off"
ROLE = os.environ.get("TOLLBOOK_ROLE", "all")
MAX_REQUEST_BYTES = int(os.environ.get("TOLLBOOK_MAX_REQUEST_BYTES", 64 * 2**20))
REQUEST_READ_SECONDS = float(os.environ.get("TOLLBOOK_REQUEST_READ_SECONDS", 120))

ALLOWED_HOSTS = ["*"]
ROOT_URLCONF = "tollbook.urls"
APPEND_SLASH = True
TIME_ZONE = "UTC"
USE_I18N = False
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

SHARED_APPS = [
    "tollbook",
    "billing",
    "tenants",
    "providers",
    "django_tenants",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
]
TENANT_APPS = ["billing.ledger"]
INSTALLED_APPS = SHARED_APPS + TENANT_APPS
TENANT_MODEL = "tenants.Tenant"
TENANT_LIMIT_SET_CALLS = True

DATABASES = {
    "default": dj_database_url.parse(
        os.environ.get("DATABASE_URL") or Cluster(DATA_DIR / "postgres").url,
        engine="django_tenants.postgresql_backend",
        conn_max_age=None,
        conn_health_checks=True,
        disable_server_side_cursors=True,
    )
}
DATABASE_ROUTERS = ["django_tenants.routers.TenantSyncRouter"]

MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [_assets / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]

STATIC_URL = "/static/"
STATICFILES_DIRS = [_assets / "static"]
WHITENOISE_USE_FINDERS = True

CELERY_BROKER_URL = os.environ.get("CELERY_BROKER_URL", "filesystem://")
