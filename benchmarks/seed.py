"""Fills ledgers with realistic rows, by SQL, far faster than the book would. `tollbook verify` passes on them.

Import this after Django is set up. Use it only on an installation that nothing else is writing to.
"""

from datetime import timedelta
from decimal import Decimal
from typing import Any

from django.db import connection, transaction
from django.utils import timezone

from billing import book
from billing.book import clock
from billing.ids import new_id
from billing.ledger import store as ledger
from billing.models import Account
from billing.reports import rollups
from billing.tenancy import open_tenant
from tenants.models import ApiKey, Tenant

ROWS_AT_ONCE = 200_000
MOST_CREDITS_A_ROW = 10
# Name, provider, and US dollars for an input, a cached and an output token. The first are used most.
MODELS = """
    (0, 'gpt-4o-mini', 'openai', 0.00000015, 0.000000075, 0.0000006),
    (1, 'claude-haiku-4-5', 'anthropic', 0.000001, 0.0000001, 0.000005),
    (2, 'gemini-2.5-flash', 'gemini', 0.0000003, 0.00000003, 0.0000025),
    (3, 'gpt-4o', 'openai', 0.0000025, 0.00000125, 0.00001),
    (4, 'claude-sonnet-4-5', 'anthropic', 0.000003, 0.0000003, 0.000015),
    (5, 'gpt-4.1', 'openai', 0.000002, 0.0000005, 0.000008)
"""

# Of every 50 rows, two are a job's submit and its settlement. About 1% of calls fail, and 0.2% pay the floor.
ROWS = """
WITH numbered AS (
    SELECT seq, kind, CASE WHEN kind = 'settlement' THEN seq - 1 ELSE seq END AS request FROM (
        SELECT seq, CASE WHEN (seq - %(after)s) %% 50 = 49 AND seq < %(last)s THEN 'submit'
                         WHEN (seq - %(after)s) %% 50 = 0 THEN 'settlement' ELSE 'call' END AS kind
        FROM generate_series(%(after)s::bigint + 1, %(last)s) seq
    ) kinds
), drawn AS (
    SELECT seq, kind, request, %(start)s + (request - %(origin)s) * %(pace)s AS started_at,
        {dice[0]} AS a, {dice[1]} AS b, {dice[2]} AS c, {dice[3]} AS d, {dice[4]} AS e
    FROM numbered OFFSET 0
), used AS (
    SELECT *,
        CASE WHEN status = 'succeeded' THEN 50 + (4000 * d * d)::int ELSE 0 END AS input,
        CASE WHEN status = 'succeeded' AND e > 0.6 THEN (8000 * e)::int ELSE 0 END AS cached,
        CASE WHEN status = 'succeeded' THEN 10 + (900 * e * d)::int ELSE 0 END AS output
    FROM (
        SELECT *, CASE WHEN kind = 'submit' THEN 'submitted' WHEN d < 0.002 AND kind = 'call' THEN 'unresolved'
                       WHEN d < 0.012 AND kind = 'call' THEN 'provider_error' ELSE 'succeeded' END AS status
        FROM drawn
    ) calls, LATERAL (
        SELECT *, coalesce(%(provider)s, maker) AS provider
        FROM (VALUES {models}) m (rank, model, maker, input_usd, cached_usd, output_usd)
        WHERE rank = floor(6 * a * a) LIMIT 1
    ) priced OFFSET 0
), charged AS (
    SELECT *, CASE WHEN status = 'unresolved' THEN 0.26 ELSE 130 * usd END AS credits FROM (
        SELECT *, input * input_usd + cached * cached_usd + output * output_usd AS usd FROM used OFFSET 0
    ) costs OFFSET 0
)
INSERT INTO {table} (
    seq, kind, req_id, op_id, fingerprint, supersedes, ts, started_at, duration_ms, key_id, "user", tags, actor,
    reference, exempt, upstream, provider, endpoint, venue, provider_request_id, requested_model, model,
    service_tier, http_status, job_id, status, attempts, detail, input_tokens, output_tokens, cache_read_tokens,
    cache_write_tokens, reasoning_tokens, usage_source, cost_usd, cache_saved_usd, pricing_key, pricing_snapshot,
    estimated, unpriced_reason, items, credits, basis, credits_per_usd, hold, estimate, amount, balance_after, extra
)
SELECT seq, kind, 'req_' || lpad(to_hex(request), 11, '0') || %(id_suffix)s, '', '', nullif(request, seq),
    greatest(%(ts)s, started_at + (seq - request) * %(pace)s), started_at, 200 + 12 * output,
    (%(keys)s::text[])[1 + floor(3 * c)::int], 'user-' || floor(%(users)s * b * b * b),
    jsonb_build_object('env', CASE WHEN c < 0.9 THEN 'prod' ELSE 'test' END,
                       'project', 'project-' || floor(%(projects)s * b * b * b)),
    '', '', %(exempt)s, provider, provider, 'chat', 'gateway',
    CASE WHEN %(provider_ids)s THEN 'req_' || md5(request::text) ELSE '' END, model, model, 'default',
    CASE status WHEN 'provider_error' THEN 500 WHEN 'unresolved' THEN NULL ELSE 200 END,
    CASE WHEN kind = 'call' THEN '' ELSE 'job_' || request END, status, CASE WHEN kind = 'settlement' THEN 1 END, '',
    input, output, cached, 0, 0, CASE WHEN status = 'succeeded' THEN 'provider' ELSE 'absent' END,
    CASE WHEN status IN ('succeeded', 'provider_error') THEN usd END, cached * (input_usd - cached_usd),
    CASE WHEN status = 'succeeded' THEN provider || '/' || model ELSE '' END, '', false,
    CASE status WHEN 'submitted' THEN 'settlement_pending' WHEN 'unresolved' THEN 'outcome_unknown' END,
    CASE status
        WHEN 'succeeded' THEN concat(
            '[["input_tokens","', input, '","', input_usd, '"],["output_tokens","', output, '","', output_usd, '"]',
            ',["cache_read_tokens","' || nullif(cached, 0) || '","' || cached_usd || '"]', ']')
        WHEN 'unresolved' THEN '[["estimate","1","0.002","",true]]' ELSE '[]' END::jsonb,
    credits,
    CASE status WHEN 'succeeded' THEN 'actual' WHEN 'unresolved' THEN 'floor' WHEN 'provider_error' THEN 'zero' END,
    130, 10, 0.26, -credits, %(balance)s - sum(credits) OVER (ORDER BY seq ROWS UNBOUNDED PRECEDING), '{{}}'
FROM charged
"""


def seed(
    tenant: Tenant,
    rows: int,
    *,
    days: int = 30,
    users: int = 5000,
    projects: int = 2000,
    provider: str | None = None,
    provider_ids: bool = False,
    roll_up: bool = True,
) -> None:
    """Add a top-up, then rows spread evenly over the last days. A few users and projects make most calls."""
    start = timezone.now() - timedelta(days=days)
    credits = Decimal(MOST_CREDITS_A_ROW * rows)
    with clock.set_to(start):
        book.apply_one(
            book.TopUp(tenant_id=tenant.pk, req_id=new_id("top"), credits=credits, paid_usd=credits / 100)
        )
    values = {
        "start": start,
        "pace": timedelta(days=days) / (rows + 1),
        "origin": Account.objects.get(tenant=tenant).seq,
        "keys": [ApiKey.issue(tenant=tenant, name=name)[0].pk for name in ("web", "agents", "batch")],
        "id_suffix": new_id()[-18:],
        "users": users,
        "provider_ids": provider_ids,
        "provider": provider,  # for every model, in place of its own
        "projects": projects,
        "exempt": tenant.operator_exempt,
    }
    dice = [f"(hashint8extended(request, {die}) & 1048575) / 1048576.0::float8" for die in range(5)]
    table = ledger.table(tenant.pk)
    for done in range(0, rows, ROWS_AT_ONCE):
        with transaction.atomic(), connection.cursor() as cursor:
            account = Account.objects.select_for_update().get(tenant=tenant)
            last = account.seq + min(ROWS_AT_ONCE, rows - done)
            cursor.execute("SET LOCAL synchronous_commit = off; SET LOCAL work_mem = '128MB'")
            cursor.execute(
                ROWS.format(table=table, models=MODELS, dice=dice),
                values | {"after": account.seq, "last": last, "balance": account.balance, "ts": account.ts},
            )
            (newest,) = ledger.rows(tenant.pk, newest_first=True, limit=1)
            Account.objects.filter(tenant=tenant).update(seq=last, ts=newest.ts, balance=newest.balance_after)
    if roll_up:
        finish()


def seed_tenants(count: int, rows_each: int, *, prefix: str = "seeded", **options: Any) -> list[Tenant]:
    tenants = [open_tenant(Tenant(slug=f"{prefix}-{n}", name=f"{prefix.title()} {n}")) for n in range(count)]
    for tenant in tenants:
        seed(tenant, rows_each, roll_up=False, **options)
    finish()
    return tenants


def finish() -> None:
    """Do now what beat and autovacuum would do in time."""
    rollups.catch_up(rows_at_once=50_000)
    with connection.cursor() as cursor:
        cursor.execute("SELECT tenant_id FROM billing_account WHERE seq > 5000")
        large = [ledger.table(tenant_id) for (tenant_id,) in cursor.fetchall()]
        cursor.execute(
            f"VACUUM ANALYZE {', '.join(['billing_rollup', 'billing_rollupmark', 'billing_account', *large])}"
        )
