-- A top-k chooses while it runs how to apply the conditions and joins that its index does not hold.

SET jit = off;
SET max_parallel_workers_per_gather = 0;
BEGIN;
-- The padding pushes the vectors into the TOAST table. No index has `revision`, and pages have room,
-- so its updates are HOT.
CREATE TABLE chunks (id integer, document integer, tenant integer, cluster integer, tags integer[],
                     revision integer, padding text, v real[]) WITH (fillfactor = 80, toast_tuple_target = 128, autovacuum_enabled = off);
ALTER TABLE chunks ALTER padding SET STORAGE EXTERNAL, ALTER v SET STORAGE EXTERNAL;
INSERT INTO chunks SELECT id, id / 10, id % 400, id % 23, ARRAY[id % 7, 10 + id % 900], 0, repeat('x', 2000), sample(id)
FROM generate_series(1, 12000) id;
CREATE INDEX ON chunks USING gpuivfpq (v);
CREATE INDEX ON chunks (document);
CREATE INDEX ON chunks (tenant);
CREATE INDEX ON chunks ((v[1]::numeric));
CREATE INDEX ON chunks USING gin (tags);
CREATE INDEX ON chunks USING brin ((-id)) WITH (pages_per_range = 2);
UPDATE chunks SET revision = 1 WHERE id % 9 = 0;
CREATE TABLE permissions AS
  SELECT member, document FROM (VALUES (1, 0.5), (2, 0.03), (3, 0.002)) shares (member, share), generate_series(0, 1200) document
  WHERE abs(noise(member, document)) < share;
ALTER TABLE permissions ADD PRIMARY KEY (member, document);
ANALYZE chunks, permissions;

-- Runs a top-10, and returns the way that it took, and whether it is right at target_recall = 1.
CREATE FUNCTION way(source text, OUT method text, OUT returned integer, OUT exact boolean) LANGUAGE plpgsql AS $$
DECLARE
  query text := nearest(source, 'v <-> sample(1000001)');
BEGIN
  -- Whether a set of this size is ranked or searched depends on the engine.
  method := regexp_replace(analyzed_node(query)->>'Filter Method', '^(rank|search) ', '');
  returned := cardinality(rows_of(query));
  exact := is_exact(query);
END $$;

-- A subquery hides a value from the planner.
SELECT condition, way.*
FROM unnest(ARRAY[
  'id % 2 = 0', 'id % 4000 = 9', 'id % 2 = 2', 'revision = 1 AND id % 1000 = 8',
  'tenant > 100', 'tenant = 9', 'tenant = (SELECT -1)', 'tenant > (SELECT 398)', 'tenant IN (9, 18)',
  'tags @> ''{3}''', 'tags @> ''{19}''', 'tenant = 9 OR tags @> ''{20}''',
  'tenant < 200 AND id % 4000 = 9']) condition, way('chunks WHERE ' || condition);

-- A few rows are ranked, and the engine searches many. Either way, few vectors are read.
SELECT node->>'Filter Method' AS method, (node->'Rows Reranked')::int <= 60 AS reranks_few
FROM unnest(ARRAY['document = 7', 'document < 60']) condition,
     analyzed_node(nearest('chunks WHERE ' || condition, 'v <-> sample(1000001)')) node;
SELECT node->>'Engine' AS engine FROM analyzed_node(nearest('chunks WHERE document = 7', 'v <-> sample(1)')) node;
SELECT (node->'Rows Tested')::int > 200 AS tests_many, (node->'Rows Reranked')::int <= 60 AS reranks_few
FROM analyzed_node(nearest('chunks WHERE id % 29 = 0', 'v <-> sample(1000001)')) node;

-- A B-tree that has far more rows than estimated is given up.
SELECT node->>'Filter Method' AS method, (scan->'Actual Rows')::numeric BETWEEN 1 AND 11999 AS read_part
FROM analyzed_node(nearest('chunks WHERE tenant >= (SELECT 0) AND tenant <= (SELECT 400)', 'v <-> sample(1)')) node,
     jsonb_path_query(node, '$.Plans[*] ? (@."Node Type" == "Bitmap Index Scan")') scan;

-- Recall holds among the rows that pass, whether or not the filter goes with the vectors.
SELECT condition, recalls_well(nearest('chunks WHERE ' || condition, 'v <-> sample($1)'), 20)
FROM unnest(ARRAY['id % 29 = 0', 'cluster = 3', 'document < 60']) condition;

-- BRIN names whole pages.
SELECT way.* FROM way('chunks WHERE -id BETWEEN -5030 AND -5000');

-- A join filters by its keys, or else by a second plan of the whole join.
-- Before PostgreSQL 17, the keys are used only if they are expected to be few.
SELECT name, node ? 'Join Key Index' OR (name IN ('many', 'none') AND current_setting('server_version_num')::int < 170000) AS by_keys, way.*
FROM (VALUES
  ('many', 'chunks JOIN permissions USING (document) WHERE member = 1'),
  ('few', 'chunks JOIN permissions USING (document) WHERE member = 3'),
  ('none', 'chunks JOIN permissions USING (document) WHERE member = (SELECT 4)'),
  ('exists', 'chunks c WHERE EXISTS (SELECT FROM permissions p WHERE p.document = c.document AND member = 3)'),
  ('in', 'chunks WHERE document IN (SELECT DISTINCT document::bigint FROM permissions WHERE member = 3)'),
  ('no B-tree', 'chunks JOIN permissions p ON p.document = id WHERE member = 3'),
  ('two conditions', 'chunks c JOIN permissions p ON p.document = c.document AND revision < member - 2 WHERE member = 3'),
  ('not exists', 'chunks WHERE NOT EXISTS (SELECT FROM generate_series(4, 12000) n WHERE n = id)')
) cases (name, source), way(source), analyzed_node(nearest(source, 'v <-> sample(1)')) node;

-- A set serves the next outer row only if what it depends on has not changed.
SET LOCAL gpuivfpq.target_recall = 1;
SELECT uses_node(query), rows_of(query) = rows_by_table(query) AS same
FROM unnest(ARRAY['tenant = 9', 'tenant = n', 'id % 4000 = n',
                  'document IN (SELECT document FROM permissions WHERE member = 3)',
                  'document IN (SELECT document FROM permissions WHERE member = n)',
                  'id > 0 AND v[1]::numeric BETWEEN n / 10.0 AND n / 10.0 + 0.001',
                  'EXISTS (SELECT FROM permissions p WHERE p.document = chunks.document AND p.member NOT IN (SELECT m FROM generate_series(1, 3) m WHERE m <> n))',
                  'tenant = n AND document IN (SELECT document FROM permissions WHERE member = 2)']) condition,
     format('SELECT n, id FROM unnest(''{3,2,2,4,3}''::int[]) n, LATERAL (SELECT id FROM chunks WHERE %s ORDER BY v <-> sample(n) LIMIT 3) near', condition) query;
-- Two plans of one LATERAL subquery would share its parameters.
SELECT rows_of(query) = rows_by_table(query) AS same
FROM nearest('generate_series(1, 3) n, LATERAL (SELECT n * 300 + generate_series(1, 5) AS d) z, chunks WHERE document = d AND cluster <> n', 'v <-> sample(1)') query;
RESET gpuivfpq.target_recall;

-- A volatile condition sees no row twice, even if the search turns to a table scan or has a join.
CREATE TABLE calls (id integer);
CREATE FUNCTION logged(id integer) RETURNS integer LANGUAGE sql VOLATILE AS 'INSERT INTO calls VALUES (id) RETURNING id';
SELECT analyzed_node(nearest('chunks WHERE logged(id) % 4000 = 9', 'v <-> sample(1)'))->>'Filter Method' AS method;
SELECT count(*) AS calls, count(DISTINCT id) AS rows FROM calls;
TRUNCATE calls;
SELECT cardinality((by_index(nearest('chunks JOIN permissions p USING (document) WHERE member = 1 AND logged(id) > p.member', 'v <-> sample(1)'))).ids);
SELECT count(*) = count(DISTINCT id) AS once FROM calls;

-- Only the rows that a policy passes reach the user's function, in the table scan too.
CREATE ROLE regress_gpuivfpq_member;
GRANT SELECT, INSERT ON chunks, permissions, calls TO regress_gpuivfpq_member;
ALTER TABLE chunks ENABLE ROW LEVEL SECURITY;
CREATE POLICY permitted ON chunks USING (document IN (SELECT document FROM permissions WHERE member = 3));
TRUNCATE calls;
SET LOCAL ROLE regress_gpuivfpq_member;
SELECT is_exact(nearest('chunks WHERE logged(id) > 0', 'v <-> sample(1)'));
SELECT count(*) > 0 AS called, bool_and(id IN (SELECT id FROM chunks)) AS only_visible FROM calls;
RESET ROLE;

-- Nor does a join see a hidden row, where the policy must wait for the vector.
ALTER POLICY permitted ON chunks USING (v[1] > 0);
CREATE FUNCTION is_shown(v real[], member integer) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
  ASSERT v[1] > 0, 'saw a hidden row';
  RETURN true;
END $$;
SET LOCAL ROLE regress_gpuivfpq_member;
SELECT is_exact(nearest('chunks JOIN permissions p USING (document) WHERE member = 1 AND is_shown(v, p.member + p.document)', 'v <-> sample(1)'));
RESET ROLE;

-- A policy's subquery gives keys for a B-tree, so few rows are read. EXPLAIN hides the counts here.
CREATE FUNCTION pages_under(policy text, OUT few_pages boolean, OUT exact boolean) LANGUAGE plpgsql AS $$
DECLARE
  query text := nearest('chunks', 'v <-> sample(1)');
BEGIN
  EXECUTE format('ALTER POLICY permitted ON chunks USING (%s)', policy);
  SET ROLE regress_gpuivfpq_member;
  exact := is_exact(query);
  few_pages := (analyzed_node(query)->'Shared Hit Blocks')::int < 300;
  RESET ROLE;
END $$;
SELECT pages.* FROM unnest(ARRAY[
  'document IN (SELECT document::bigint FROM permissions WHERE member = 3)',
  'document IN (SELECT nullif(document, document) FROM permissions WHERE member = 3)',
  'EXISTS (SELECT FROM permissions p WHERE p.document = chunks.document AND member = 3)']) policy, pages_under(policy) pages;
ROLLBACK;

-- All partitions' searches start before any row is tested, and a pruned partition's never does.
BEGIN;
CREATE TABLE parts (id integer, part integer, v real[]) PARTITION BY LIST (part);
CREATE TABLE part_0 PARTITION OF parts FOR VALUES IN (0);
CREATE TABLE part_1 PARTITION OF parts FOR VALUES IN (1);
CREATE TABLE part_2 PARTITION OF parts FOR VALUES IN (2);
INSERT INTO parts SELECT id, id % 3, sample(id) FROM generate_series(1, 7500) id;
CREATE INDEX ON parts USING gpuivfpq (v);
CREATE INDEX ON parts (id);
ANALYZE parts;
CREATE FUNCTION note(event text) RETURNS boolean LANGUAGE sql STABLE
  RETURN set_config('app.events', current_setting('app.events') || event, true) IS NOT NULL;
CREATE FUNCTION events_of(condition text) RETURNS text LANGUAGE plpgsql SET app.events = '' AS $$
BEGIN
  EXECUTE nearest('parts WHERE note(left(''t'', id)) AND ' || condition, 'v <-> CASE WHEN note(''s'') THEN sample(1) END');
  RETURN regexp_replace(current_setting('app.events'), 't+', 't', 'g');
END $$;
SELECT events_of('true') AS all_three, events_of('part > (SELECT 0)') AS two;
SELECT is_exact(nearest('parts WHERE id IN (SELECT n * n FROM generate_series(1, 40) n GROUP BY 1)', 'v <-> sample(1)'));
-- Each partition sees the new rows of a hashed subquery.
SELECT n, ARRAY(SELECT DISTINCT id % 5 FROM (SELECT id FROM parts WHERE id % 5 NOT IN (SELECT m FROM generate_series(0, 4) m WHERE m <> n)
                                             ORDER BY v <-> sample(1) LIMIT 20) near)
FROM generate_series(1, 3) n;
-- A join filters a partition that is chosen while the query runs.
SELECT jsonb_path_query_first(plan, 'strict $.**."Filter Method"') AS method
FROM analyzed_plan(nearest('parts WHERE part = (SELECT 1) AND id IN (SELECT generate_series(1, 9))', 'v <-> sample(1)')) plan;
ROLLBACK;

-- Where vectors lie in their rows, a deep search gives way to a sort, at once or on its way.
BEGIN;
SET LOCAL plan_cache_mode = force_generic_plan;
SELECT name, analyzed_node(query)->'Table Sorts' AS sorts, rows_of(query) = rows_by_table(query) AS same
FROM (VALUES
  ('no limit', 'SELECT v <-> sample(-1) FROM items ORDER BY 1 LIMIT (SELECT NULL::int)'),
  ('far rows', 'SELECT v <-> sample(-1) FROM items WHERE v <-> sample(-1) > 100 OR id = 7 ORDER BY 1 LIMIT 5')
) cases (name, query);
SELECT analyzed_node(nearest('items', 'v <-> sample(1)', 100)) ? 'Table Sorts' AS sorts;

-- A sort may take over after some rows have been returned. It then finds neighbours that the search
-- missed, which must not come out of order.
CALL make_table('coarse', 12000);
CREATE INDEX ON coarse USING gpuivfpq (v) WITH (subvectors = 16);
SET LOCAL gpuivfpq.target_recall = 0.1;
SELECT bool_or(analyzed_node(query) ? 'Table Sorts') AS sorts,
       bool_and(cardinality(distances) = k AND distances = ARRAY(SELECT unnest(distances) ORDER BY 1)) AS in_order
FROM generate_series(450, 950, 25) k, nearest('coarse', 'v <-> sample(-1)', k) query, answer(query, true);
ROLLBACK;

-- A condition that a partial index's predicate implies may itself be on the distance.
BEGIN;
CALL make_table('near_zero', 3000);
CREATE INDEX ON near_zero USING gpuivfpq (v) WHERE v <-> filled(0) < 4;
SELECT is_exact(query), row_count(query) FROM nearest('near_zero WHERE v <-> filled(0) < 4', 'v <-> filled(0)') query;
ROLLBACK;
