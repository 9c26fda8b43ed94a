-- The two statements of a transaction of the book. `tollbook migrate` installs the current text.
--
-- They are functions so that the server keeps their plans, even behind a transaction pooler. The tables
-- are small and churn, so a plan made while they were empty must not be allowed to scan them.

CREATE OR REPLACE FUNCTION public.book_read(
    tenants bigint[], req_ids text[], scopes text[], users text[], lock_timeout_ms int
) RETURNS json LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan SET jit = off
AS $$
DECLARE
    accounts json;
    reservations json;
BEGIN
    IF lock_timeout_ms > 0 THEN
        -- The second setting frees these locks if the process that took them freezes.
        PERFORM set_config('lock_timeout', lock_timeout_ms::text, true),
                set_config('idle_in_transaction_session_timeout', '60s', true);
        SELECT json_agg(a) INTO accounts FROM (
            SELECT * FROM billing_account WHERE tenant_id = ANY (tenants) ORDER BY tenant_id FOR NO KEY UPDATE
        ) a;
    ELSE
        SELECT json_agg(a) INTO accounts FROM (
            SELECT * FROM billing_account WHERE tenant_id = ANY (tenants) FOR NO KEY UPDATE SKIP LOCKED
        ) a;
    END IF;

    -- From here on, each statement sees all that the last holder of the locks committed.
    SELECT json_agg(r), users || array_agg(r."user") INTO reservations, users
    FROM billing_reservation r WHERE req_id = ANY (req_ids);

    RETURN json_build_object(
        'now', clock_timestamp(),
        'version', (SELECT to_json(v) FROM billing_catalogversion v WHERE id = 1),
        'accounts', coalesce(accounts, '[]'),
        'reservations', coalesce(reservations, '[]'),
        'budgets', (
            SELECT coalesce(json_agg(b), '[]') FROM (
                SELECT id AS budget_id, tenant_id, key_id, "user", period, credits, counted_from, alerted,
                       coalesce(spent, 0) AS spent, coalesce(held, 0) AS held
                FROM billing_budget LEFT JOIN billing_budgetuse ON budget_id = id
                WHERE tenant_id = ANY (tenants) AND "user" = ANY (users)
            ) b
        ),
        'windows', (
            SELECT coalesce(json_agg(w), '[]') FROM billing_requestwindow w
            WHERE tenant_id = ANY (tenants) AND scope || '' = ANY (scopes)
        )
    );
END $$;

CREATE OR REPLACE FUNCTION public.book_write(
    accounts json, closed text[], opened json, budgets json, windows json, owned json
) RETURNS void LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off
SET plan_cache_mode = force_generic_plan SET jit = off
AS $$
BEGIN
    UPDATE billing_account a
    SET (balance, held, held_by_jobs, seq, ts, in_flight, due_at, lapsing_before, alerted) = (
        n.balance, n.held, n.held_by_jobs, n.seq, n.ts, n.in_flight, n.due_at, n.lapsing_before, n.alerted
    )
    FROM json_populate_recordset(NULL::billing_account, accounts) n WHERE a.tenant_id = n.tenant_id;

    IF closed IS NOT NULL THEN
        DELETE FROM billing_reservation WHERE req_id = ANY (closed);
    END IF;
    IF opened IS NOT NULL THEN
        INSERT INTO billing_reservation SELECT * FROM json_populate_recordset(NULL::billing_reservation, opened);
    END IF;
    IF budgets IS NOT NULL THEN
        INSERT INTO billing_budgetuse SELECT * FROM json_populate_recordset(NULL::billing_budgetuse, budgets)
        ON CONFLICT (budget_id) DO UPDATE
        SET (counted_from, spent, held, alerted) = (
            excluded.counted_from, excluded.spent, excluded.held, excluded.alerted
        );
    END IF;
    IF windows IS NOT NULL THEN
        INSERT INTO billing_requestwindow
        SELECT * FROM json_populate_recordset(NULL::billing_requestwindow, windows)
        ON CONFLICT (tenant_id, scope) DO UPDATE SET (second, counts) = (excluded.second, excluded.counts);
    END IF;
    IF owned IS NOT NULL THEN
        INSERT INTO billing_ownedid (upstream, kind, provider_id, tenant_id, req_id, input_tokens, facts)
        SELECT upstream, kind, provider_id, tenant_id, req_id, input_tokens, facts
        FROM json_populate_recordset(NULL::billing_ownedid, owned)
        ON CONFLICT DO NOTHING;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION public.book_audit(events json) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO billing_auditevent (at, actor, action, subject, tenant_id, changes)
    SELECT at, actor, action, subject, tenant_id, changes
    FROM json_populate_recordset(NULL::billing_auditevent, events);
END $$;
