-- Filters and thresholds for a role that does not own the table, under row security.

BEGIN;
CREATE TABLE documents AS
  SELECT id, v, id % 50 AS tenant, 'user' || id % 50 AS owner, id % 2 = 0 AS open,
         jsonb_build_object('lang', 'l' || id % 7) AS metadata
  FROM items WHERE id <= 6000;
CREATE INDEX ON documents USING gpuivfpq (v, tenant, owner, open, (metadata->>'lang'));
CREATE TABLE memberships AS SELECT 7 AS tenant;
ANALYZE documents, memberships;
CREATE ROLE regress_gpuivfpq_tenant;
GRANT SELECT ON documents, memberships TO regress_gpuivfpq_tenant;
ALTER TABLE documents ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON documents USING (false);
SET LOCAL app.tenant = 7;

-- Runs a top-k query as that role, under a policy.
CREATE FUNCTION under(policy text, condition text, fragment text,
                      OUT in_index boolean, OUT exact boolean, OUT returned integer, OUT foreign_rows bigint,
                      OUT reads_few boolean) LANGUAGE plpgsql AS $$
DECLARE
  query text := nearest('documents WHERE ' || condition, 'v <-> sample(57)');
BEGIN
  EXECUTE format('ALTER POLICY own ON documents USING (%s)', policy);
  SET ROLE regress_gpuivfpq_tenant;
  in_index := in_index(query, fragment);
  exact := is_exact(query);
  returned := row_count(query);
  foreign_rows := count(*) FROM unnest((by_index(query)).ids) id WHERE id % 50 <> 7;
  reads_few := rows_read(query) < 100;
  RESET ROLE;
END $$;

-- These policies reach the index.
\set policy '$$tenant = current_setting(''app.tenant'')::int$$'
SELECT * FROM under(:policy, 'true', 'tenant');
SELECT * FROM under($$owner = 'user' || current_setting('app.tenant')$$, 'true', 'owner');
SELECT * FROM under('tenant = (SELECT tenant FROM memberships)', 'true', 'tenant');

-- IN (SELECT ...) does not reach the index. = ANY (ARRAY(SELECT ...)) does, from PostgreSQL 17 on.
SELECT in_index, exact, returned, foreign_rows FROM under('tenant IN (SELECT tenant FROM memberships)', 'true', 'tenant');
SELECT in_index = (current_setting('server_version_num')::int >= 170000) AS as_expected, exact, foreign_rows
FROM under('tenant = ANY (ARRAY(SELECT tenant FROM memberships))', 'true', 'tenant');

-- The role's own thresholds reach the index, and so do its other conditions if they are leakproof.
SELECT * FROM under(:policy, 'NOT open', 'open');
SELECT in_index, exact, foreign_rows FROM under(:policy, $$metadata->>'lang' = 'l1'$$, 'lang');
SELECT * FROM under(:policy, '1 - (v <-> sample(57)) > 0.5', '<<->>');

-- A threshold stays out of the index if the policy does, or the scan's counts would locate hidden rows.
SELECT in_index, exact, returned FROM under('tenant IN (SELECT tenant FROM memberships)', 'v <-> sample(57) < 0.1', '<<->>');

-- The index tests an array only roughly, and an Index Scan would count the hidden rows that slip through.
-- So only a top-k, which shows no such count, takes a threshold to the index, and from PostgreSQL 17 on.
ALTER POLICY own ON documents USING (tenant = ANY ('{7,9}'));
SET ROLE regress_gpuivfpq_tenant;
SELECT in_index(query, '<<->>') AS range_search,
       in_index(query || ' ORDER BY v <-> sample(58) LIMIT 5', '<<->>')
         = (current_setting('server_version_num')::int >= 170000) AS top_k_as_expected
FROM format('SELECT id FROM documents WHERE v <-> sample(58) < 0.1') query;
RESET ROLE;

-- Asking for another tenant's rows, or for those near one of them, finds nothing.
SELECT returned FROM under(:policy, 'tenant = 8', 'tenant');
SET ROLE regress_gpuivfpq_tenant;
SELECT in_index('SELECT id FROM documents WHERE v <-> sample(58) < 0.1', '<<->>');
SELECT rows_read('SELECT id FROM documents WHERE v <-> sample(58) < 0.1');
SELECT id FROM documents WHERE v <-> sample(58) < 0.1;
SELECT id FROM documents WHERE v <-> sample(57) < 0.1;
ROLLBACK;
