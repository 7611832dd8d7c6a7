-- The target is met under a filter that goes against the query: each collection has its own topics,
-- and the query is about none of them. Its neighbours then lie in lists that are far from it.

BEGIN;
CREATE TABLE collections WITH (autovacuum_enabled = off) AS
  SELECT id, on_topic(id % 200, id) AS v, id % 4 AS collection FROM generate_series(1, 12000) id;
CREATE INDEX ON collections USING gpuivfpq (v real_l2_ops, collection) WITH (lists = 200);
CREATE INDEX ON collections USING gpuivfpq (v real_ip_ops, collection) WITH (lists = 200);
CREATE INDEX ON collections USING gpuivfpq (v real_cosine_ops, collection) WITH (lists = 200);
ANALYZE collections;

-- Topic t is in collection t % 4.
CREATE FUNCTION on_any_topic(condition text, op text) RETURNS text LANGUAGE sql
  RETURN nearest('collections WHERE ' || condition, format('v %s on_topic($1 %% 200, $1)', op));

-- A collection has 3,000 rows, of which few are read from the table. The second condition passes the
-- same rows as the first, but the index cannot test it.
SELECT condition, name, recalls_well(query), reranked <= 150 AS few_reranked
FROM unnest(ARRAY['collection = ($1 + 1) % 4', 'id % 4 = ($1 + 1) % 4']) condition, operators,
     on_any_topic(condition, op) query, mean_work(query, 20)
ORDER BY condition COLLATE "C", name;

-- In the query's own collection, the search need not score all that passes.
SELECT name, recalls_well(query), scored <= 2000 AS few_scored, reranked <= 40 AS few_reranked
FROM operators, on_any_topic('collection = $1 % 4', op) query, mean_work(query)
ORDER BY name;
ROLLBACK;
