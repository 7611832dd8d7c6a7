-- Many copies of several vectors, such as those of a header that every page repeats, leave the target
-- met. A copy finds its neighbours at no cost, which says nothing about any other query.

BEGIN;
CREATE FUNCTION scattered(id integer) RETURNS real[] LANGUAGE sql IMMUTABLE
  RETURN ARRAY(SELECT noise(id, d)::real FROM generate_series(1, 16) d);

-- One row in five is distinct. The others are 100 vectors, each 160 times over.
CALL make_table('pages', 20000, 'scattered(CASE WHEN id % 5 = 0 THEN id ELSE -(id / 5 % 100) END)');
CALL make_indexes('pages', options => 'WITH (lists = 100)');

-- A search that meets a repeated vector reads all its copies, but those of few others.
SELECT name, recalls_well(query), reranked <= 250 AS few_reranked
FROM operators, nearest('pages', format('v %s scattered($1)', op)) query, mean_work(query)
ORDER BY name;

-- Copies may also differ in their last digits, as a model's results do from one batch to another.
-- Nine rows in ten are such copies of 100 vectors, all far from the queries.
CREATE FUNCTION near_copy(id integer) RETURNS real[] LANGUAGE sql IMMUTABLE
  RETURN ARRAY(SELECT noise(-(id / 10 % 100), d) - 2 + 1e-5 * noise(id, d) FROM generate_series(1, 16) d);
CALL make_table('batches', 30000, 'CASE WHEN id % 10 = 0 THEN scattered(id) ELSE near_copy(id) END');
CREATE INDEX ON batches USING gpuivfpq (v) WITH (lists = 300);
SELECT recalls_well(query), scored <= 10000 AS few_scored, reranked <= 40 AS few_reranked
FROM nearest('batches', 'v <-> scattered($1)') query, mean_work(query);

-- Here every vector has twenty versions, so a row's ten nearest say nothing about another query's.
CALL make_table('versions', 16000, 'ARRAY(SELECT (noise(id / 20, d) + 0.02 * noise(-id, d))::real FROM generate_series(1, 48) d)');
CREATE INDEX ON versions USING gpuivfpq (v) WITH (subvectors = 24);
SELECT recalls_well(query), reranked <= 100 AS few_reranked
FROM nearest('versions', 'v <-> on_topic($1, 0, 0)') query, mean_work(query);
ROLLBACK;
