from django.db import migrations

CATALOG = {
    "access": ["tenants_tenant", "tenants_apikey", "billing_rate"],
    "pricing": ["providers_upstream", "providers_pricesnapshot", "providers_priceoverride"],
}

# A sequence never repeats, so the version of a change that was rolled back cannot come round again.
# The triggers fire first, so overrides get their ids in the order in which they commit.
VERSIONS = """
CREATE SEQUENCE catalog_version;
INSERT INTO billing_catalogversion (access, pricing) VALUES (0, 0);
""" + "".join(
    f"""
    CREATE FUNCTION catalog_{part}_changed() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        UPDATE public.billing_catalogversion SET {part} = nextval('public.catalog_version');
        RETURN NULL;
    END $$;
    """
    + "".join(
        f"""
        CREATE TRIGGER catalog_changed BEFORE INSERT OR UPDATE OR DELETE ON {table}
        FOR EACH STATEMENT EXECUTE FUNCTION catalog_{part}_changed();
        """
        for table in tables
    )
    for part, tables in CATALOG.items()
)

# These tables are small and change on every call. Truncating one would lock it.
STORAGE = """
ALTER TABLE billing_account SET (fillfactor = 20, vacuum_truncate = off);
ALTER TABLE billing_budgetuse SET (fillfactor = 20, vacuum_truncate = off);
ALTER TABLE billing_requestwindow SET (fillfactor = 20, vacuum_truncate = off);
ALTER TABLE billing_reservation SET (
    vacuum_truncate = off, autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 20000,
    autovacuum_vacuum_cost_delay = 0, autovacuum_analyze_threshold = 500000
);
"""

# A report reads one grain of the rollups. A partition keeps each grain's together on disk, and lets it have
# only the indexes that it needs. The spare room in each page is for updates that touch no index.
BY_VALUE = ["(tenant_id, value, started_at)"]
GRAINS = {
    "all": ["(started_at)"],
    "all_details": ["(started_at)", "(started_at) WHERE unpriced_reason IS NOT NULL"],
    **dict.fromkeys(["user", "user_details", "user_weeks", "tag", "tag_details", "tag_weeks"], BY_VALUE),
    **dict.fromkeys(["key", "key_details"], BY_VALUE),
    **dict.fromkeys(["unit", "unit_details"], ()),
}
ROLLUPS = """
ALTER TABLE billing_rollup RENAME TO unpartitioned;
CREATE TABLE billing_rollup (LIKE unpartitioned) PARTITION BY LIST (grain);
DROP TABLE unpartitioned;
ALTER TABLE billing_rollup ADD PRIMARY KEY (tenant_id, started_at, digest, grain);
""" + "".join(
    f"CREATE TABLE billing_rollup_{grain} PARTITION OF billing_rollup FOR VALUES IN ('{grain}') WITH (fillfactor = 90);"
    + "".join(f"CREATE INDEX ON billing_rollup_{grain} {index};" for index in indexes)
    for grain, indexes in GRAINS.items()
)


class Migration(migrations.Migration):
    dependencies = [("billing", "0001_initial"), ("providers", "0001_initial"), ("tenants", "0001_initial")]

    operations = [
        migrations.RunSQL([VERSIONS]),
        migrations.RunSQL([STORAGE]),
        migrations.RunSQL([ROLLUPS]),
    ]
