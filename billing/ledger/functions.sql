-- The ledger's database functions. `tollbook migrate` installs the current text.

CREATE OR REPLACE FUNCTION public.ledger_refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION 'The ledger is append-only: % is refused. Book a correction instead.', TG_OP;
END $$;

-- Copying the migrated template takes milliseconds, where running the migrations takes most of a second.
CREATE OR REPLACE FUNCTION public.ledger_create(schema text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    definition text;
BEGIN
    -- This waits out a migration of the template, so that its table and its record are copied alike.
    LOCK TABLE ledger_template.ledger_entry IN ROW EXCLUSIVE MODE;
    EXECUTE format($ddl$
        CREATE SCHEMA %1$I;
        CREATE TABLE %1$I.django_migrations (LIKE ledger_template.django_migrations INCLUDING ALL);
        INSERT INTO %1$I.django_migrations (app, name, applied)
            SELECT app, name, applied FROM ledger_template.django_migrations ORDER BY id;
        CREATE TABLE %1$I.ledger_entry (
            LIKE ledger_template.ledger_entry INCLUDING ALL EXCLUDING INDEXES, PRIMARY KEY (seq)
        ) WITH (autovacuum_analyze_scale_factor = 1);  -- sampling rows this wide is dear
    $ddl$, schema);
    -- LIKE would rename the indexes, and later migrations find them by name.
    FOR definition IN
        SELECT pg_get_indexdef(indexrelid) FROM pg_index
        WHERE indrelid = 'ledger_template.ledger_entry'::regclass AND NOT indisprimary
        UNION ALL
        SELECT pg_get_triggerdef(oid) FROM pg_trigger
        WHERE tgrelid = 'ledger_template.ledger_entry'::regclass
    LOOP
        EXECUTE replace(definition, 'ledger_template.', quote_ident(schema) || '.');
    END LOOP;
    -- Each schema has its own copy of these functions, so that the server keeps a plan for each.
    EXECUTE format($ddl$
        CREATE FUNCTION %1$I.ledger_append(rows json) RETURNS void LANGUAGE plpgsql AS $body$
        BEGIN
            INSERT INTO %1$I.ledger_entry SELECT * FROM json_populate_recordset(NULL::%1$I.ledger_entry, rows);
        END $body$;
        CREATE FUNCTION %1$I.ledger_record(text) RETURNS json LANGUAGE plpgsql SET enable_seqscan = off AS $body$
        BEGIN
            RETURN (SELECT coalesce(json_agg(e ORDER BY seq), '[]') FROM %1$I.ledger_entry e WHERE req_id = $1);
        END $body$;
    $ddl$, schema);
END $$;
