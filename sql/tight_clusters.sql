-- The target is met beyond a tight cluster. Each document has 110 chunks that are nearly the same,
-- so a chunk's first hundred neighbours share its list, and show nothing of where the next ones lie.

BEGIN;
CALL make_table('chunks', 22000, 'on_topic(id % 200, id, 0.3)');
CALL make_indexes('chunks', options => 'WITH (lists = 50)');

CREATE FUNCTION near_chunk(condition text, op text, k integer) RETURNS text LANGUAGE sql
  RETURN nearest('chunks WHERE ' || condition, format('v %s on_topic($1 %% 200, $1, 0.3)', op), k);

-- Within the query's document, a small part of the 22,000 rows is enough.
SELECT name, recalls_well(query), scored <= 9000 AS few_scored, reranked <= 150 AS few_reranked
FROM operators, near_chunk('true', op, 10) query, mean_work(query, 20)
ORDER BY name;

-- A deeper search goes on into other documents.
SELECT name, recalls_well(query, 20), reranked <= 1000 AS few_reranked
FROM operators, near_chunk('true', op, 390) query, mean_work(query, 10)
ORDER BY name;

-- So does one that leaves the query's own document out.
SELECT name, recalls_well(query), reranked <= 300 AS few_reranked
FROM operators, near_chunk('id % 200 <> $1 % 200', op, 10) query, mean_work(query, 10)
ORDER BY name;
ROLLBACK;
