# Each role in a container of its own, on PostgreSQL and Redis. docs/deployment.md says how to make .env.
name: tollbook

x-tollbook: &tollbook
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 11m # calls in flight get ten minutes to end
  environment:
    DATABASE_URL: postgresql://tollbook:${POSTGRES_PASSWORD:?}@postgres/tollbook
    CELERY_BROKER_URL: redis://redis
    TOLLBOOK_SECRET_KEY: ${TOLLBOOK_SECRET_KEY:?}
    TOLLBOOK_ENCRYPTION_KEYS: ${TOLLBOOK_ENCRYPTION_KEYS:?}
    TOLLBOOK_PUBLIC_URL: ${TOLLBOOK_PUBLIC_URL:-http://127.0.0.1:8000}
    TOLLBOOK_EMAIL_URL: ${TOLLBOOK_EMAIL_URL:-}
  volumes:
    - data:/data # the spool, which must outlive a container
  depends_on:
    migrate:
      condition: service_completed_successfully
    redis:
      condition: service_started

services:
  migrate:
    <<: *tollbook
    command: migrate
    restart: "no"
    depends_on:
      postgres:
        condition: service_healthy

  server:
    <<: *tollbook
    command: serve --host 0.0.0.0
    ports:
      - 127.0.0.1:8000:8000
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz')"]
      interval: 10s

  worker:
    <<: *tollbook
    command: worker

  beat:
    <<: *tollbook
    command: beat

  postgres:
    image: postgres:15
    restart: unless-stopped
    command: >-
      postgres -c shared_buffers=256MB -c max_wal_size=2GB -c autovacuum_naptime=5s -c jit=off
      -c max_connections=200 -c max_locks_per_transaction=1024
    shm_size: 256mb
    environment:
      POSTGRES_USER: tollbook
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=tollbook]
      interval: 2s
      retries: 30

  redis:
    image: redis:7
    restart: unless-stopped
    command: [redis-server, --save, ""] # it carries only nudges

volumes:
  data:
  postgres:
