"""Settings, all read from the environment and the data folder."""

import sys
from pathlib import Path
from urllib.parse import urlsplit

import platformdirs
from django.http.request import split_domain_port
from django.utils.csp import CSP

from tollbook import environment as env
from tollbook.local.postgres import Cluster
from tollbook.local.secrets import KeyFile, kept_secret, new_secret

_package = Path(__file__).resolve().parent
# A wheel carries the templates and static files inside the package; a checkout has them beside it.
_assets = _package if (_package / "templates").is_dir() else _package.parent
# The CLI sets this for the verbs that need no installation, so that they leave nothing on disk.
_stateless = bool(env.text("_TOLLBOOK_STATELESS"))

DATA_DIR = (
    Path(env.text("TOLLBOOK_DATA_DIR") or platformdirs.user_data_dir("tollbook")).expanduser().resolve()
)
ADDRESS_FILE = DATA_DIR / "address"  # where the server last listened
SECRET_KEY_FILE = DATA_DIR / "secret.key"
SECRET_KEY = env.text("TOLLBOOK_SECRET_KEY") or (
    new_secret() if _stateless else kept_secret(SECRET_KEY_FILE, 48)
)
# The first key encrypts provider credentials; the others still decrypt.
ENCRYPTION_KEYS = env.keys("TOLLBOOK_ENCRYPTION_KEYS") or (
    [new_secret()] if _stateless else KeyFile(DATA_DIR / "encryption.key")
)

ROLES = ("all", "gateway", "web")
ROLE = env.choice("TOLLBOOK_ROLE", *ROLES)
JOBS_ENABLED = env.choice("TOLLBOOK_JOBS", "on", "off") == "on"
JOB_RETENTION_HOURS = env.number("TOLLBOOK_JOB_RETENTION_HOURS", 720.0, zero=True)  # 0 keeps ended jobs
MAX_REQUEST_BYTES = env.number("TOLLBOOK_MAX_REQUEST_BYTES", 64 * 2**20)
REQUEST_READ_SECONDS = env.number("TOLLBOOK_REQUEST_READ_SECONDS", 120.0)
DRAIN_SECONDS = env.number("TOLLBOOK_DRAIN_SECONDS", 600)  # how long a stop waits for calls in flight
WORK_THREADS = env.number("TOLLBOOK_WORK_THREADS", 16)
TASK_SLOTS = env.number("TOLLBOOK_TASK_SLOTS", 400)  # queued calls in flight on one worker
MAX_TASK_BYTES = env.number("TOLLBOOK_MAX_TASK_BYTES", 4 * 2**20)
TASK_RETENTION_HOURS = env.number("TOLLBOOK_TASK_RETENTION_HOURS", 168.0)  # of inputs and outputs

CONFIGURED_URL = env.origin("TOLLBOOK_PUBLIC_URL")
PUBLIC_URL = CONFIGURED_URL or (
    ADDRESS_FILE.read_text() if not _stateless and ADDRESS_FILE.exists() else "http://127.0.0.1:8000"
)
LOOPBACK_HOSTS = ["localhost", "127.0.0.1", "[::1]"]
# Links are built from PUBLIC_URL and never from the Host header, so any name may reach a server without one.
ALLOWED_HOSTS = (
    [
        split_domain_port(urlsplit(CONFIGURED_URL).netloc)[0],
        *LOOPBACK_HOSTS,
        *env.text("TOLLBOOK_ALLOWED_HOSTS").replace(",", " ").split(),
    ]
    if CONFIGURED_URL
    else ["*"]
)
CSRF_TRUSTED_ORIGINS = [CONFIGURED_URL] if CONFIGURED_URL else []
SECURE_SSL_REDIRECT = SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = PUBLIC_URL.startswith("https:")
if SECURE_SSL_REDIRECT:
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SECURE_REDIRECT_EXEMPT = [""]  # tollbook.middleware.secure redirects, so that loopback can be spared
    SECURE_HSTS_SECONDS = 365 * 24 * 3600
    SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = True
SECURE_CSP = {
    "default-src": [CSP.SELF],
    "img-src": [CSP.SELF, "data:"],
    "object-src": [CSP.NONE],
    "base-uri": [CSP.NONE],
    "form-action": [CSP.SELF],
    "frame-ancestors": [CSP.NONE],
}
DATA_UPLOAD_MAX_NUMBER_FILES = 10

ROOT_URLCONF = "tollbook.urls"
APPEND_SLASH = True
TIME_ZONE = "UTC"
USE_I18N = False

SHARED_APPS = [
    "tollbook",
    "billing",
    "tenants",
    "providers",
    "django_htmx",
    "django_otp.plugins.otp_totp",
    "django_tenants",
    "drf_spectacular_sidecar",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.postgres",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
]
TENANT_APPS = ["billing.ledger"]
INSTALLED_APPS = SHARED_APPS + TENANT_APPS
TENANT_MODEL = "tenants.Tenant"
TENANT_LIMIT_SET_CALLS = True

LOCAL_DATABASE = not env.text("DATABASE_URL")
CLUSTER_DIR = DATA_DIR / "postgres"
DATABASES = {
    "default": env.database(
        "postgresql:///none" if _stateless else env.text("DATABASE_URL") or Cluster(CLUSTER_DIR).url
    )
}
DATABASE_ROUTERS = ["django_tenants.routers.TenantSyncRouter"]

MIDDLEWARE = [
    "tollbook.middleware.identify",
    "django.middleware.security.SecurityMiddleware",
    "tollbook.middleware.secure",
    "django.middleware.csp.ContentSecurityPolicyMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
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
                "billing.dashboard.access.template_context",
            ],
            "builtins": ["billing.dashboard.tags"],
        },
    }
]

REST_FRAMEWORK: dict[str, object] = {
    "DEFAULT_SCHEMA_CLASS": "billing.api.schema.AutoSchema",
    "DEFAULT_AUTHENTICATION_CLASSES": [],
    "UNAUTHENTICATED_USER": None,
}
SPECTACULAR_SETTINGS = {
    "TITLE": "Tollbook",
    "VERSION": "1",
    "DESCRIPTION": "Send a key as `Authorization: Bearer <key>`. Amounts are exact decimal strings.",
    "COMPONENT_SPLIT_REQUEST": True,
    "APPEND_COMPONENTS": {"securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}}},
    "POSTPROCESSING_HOOKS": [],  # choices stay inline, so two fields called `state` cannot collide
}

LOGIN_URL = "sign-in"
PASSWORD_RESET_TIMEOUT = 24 * 3600
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator", "OPTIONS": {"min_length": 10}},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
    {"NAME": "django.contrib.auth.password_validation.UserAttributeSimilarityValidator"},
]
OTP_TOTP_ISSUER = "Tollbook"
OTP_ADMIN_HIDE_SENSITIVE_DATA = True

STATIC_URL = "/static/"
STATICFILES_DIRS = [_assets / "static"]
WHITENOISE_USE_FINDERS = True

MAIL_HOST = ""
globals().update(env.email("TOLLBOOK_EMAIL_URL"))
ALERT_PENDING_JOBS = env.number("TOLLBOOK_ALERT_PENDING_JOBS", 100)
# A tenant's webhook reaches only public addresses. These open private ones to it, and close public ones.
WEBHOOK_ALLOWED_NETWORKS = env.networks("TOLLBOOK_WEBHOOK_ALLOWED_NETWORKS")
WEBHOOK_BLOCKED_NETWORKS = env.networks("TOLLBOOK_WEBHOOK_BLOCKED_NETWORKS")

_log_format = env.choice("TOLLBOOK_LOG_FORMAT", "auto", "json", "text")
_log_level = env.choice("TOLLBOOK_LOG_LEVEL", "info", "debug", "warning", "error").upper()
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {
        "json": {"()": "tollbook.logs.JsonFormatter"},
        "text": {"()": "tollbook.logs.TextFormatter"},
        "auto": {"()": f"tollbook.logs.{'Text' if sys.stderr.isatty() else 'Json'}Formatter"},
    },
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": _log_format}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {
        **{name: {"level": _log_level} for name in ("tollbook", "billing", "tenants", "providers")},
        "django": {"level": "ERROR"},  # its warnings quote URLs, which can hold a sign-in token
        **{  # a form that is too large is the sender's fault, and is answered
            f"django.security.{name}": {"level": "CRITICAL"}
            for name in ("RequestDataTooBig", "TooManyFieldsSent", "TooManyFilesSent")
        },
        "_granian": {"level": "WARNING", "handlers": [], "propagate": True},
    },
}

CELERY_BROKER_URL = env.broker("CELERY_BROKER_URL")
LOCAL_BROKER = CELERY_BROKER_URL == "filesystem://"
BROKER_DIR = DATA_DIR / "broker"
# The beat schedule: a task of billing/tasks.py, and the seconds between its ticks.
TICKS: dict[str, float] = {
    "billing.tasks.reap_reservations": 2,
    "billing.tasks.retry_parked_operations": 30,
    "billing.tasks.tend_accounts": 1,
    "billing.tasks.draw_lots": 5,
    "billing.tasks.roll_up": 2,
    "billing.tasks.sum_months": 5,
    "billing.tasks.poll_jobs": 0.5,
    "billing.tasks.prune_jobs": 3600,
    "billing.tasks.send_alerts": 1,
    "billing.tasks.watch_for_alerts": 15,
    "billing.tasks.prune_queued_calls": 60,
}
