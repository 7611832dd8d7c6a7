-- The target is met on topics that came after the training. A new topic has no list of its own, so
-- its rows scatter over many, and they are too few to start another training.

BEGIN;
CALL make_table('news', 12000, 'on_topic(id % 200, id)');
CALL make_indexes('news', options => 'WITH (lists = 200, auto_train = off)');
INSERT INTO news SELECT id, on_topic(200 + id % 25, id) FROM generate_series(12001, 13100) id;

SELECT name, recalls_well(query), reranked <= 150 AS few_reranked
FROM operators, nearest('news', format('v %s on_topic(200 + $1 %% 25, $1)', op)) query, mean_work(query)
ORDER BY name;

-- The old topics still need only a small part of the 13,100 rows.
SELECT name, recalls_well(query), scored <= 3000 AS few_scored, reranked <= 40 AS few_reranked
FROM operators, nearest('news', format('v %s on_topic($1 %% 200, $1)', op)) query, mean_work(query)
ORDER BY name;

-- Under inner product, new rows with larger norms win from lists that are far from the query.
CREATE FUNCTION direction(n integer) RETURNS real[] LANGUAGE sql IMMUTABLE
  RETURN (SELECT scaled(v, 1 / sqrt(-(v <#> v))) FROM on_topic(n % 200, n) v);
CALL make_table('ranked', 6000, 'direction(id)');
CREATE INDEX ON ranked USING gpuivfpq (v real_ip_ops) WITH (lists = 100, auto_train = off);
INSERT INTO ranked SELECT id, scaled(direction(id), 3) FROM generate_series(6001, 6400) id;
SELECT recalls_well(nearest('ranked', 'v <#> direction($1)'));
ROLLBACK;
