-- An ordinary top-k searches a small part of the index, and reads few rows beyond those it returns.

BEGIN;
CREATE TABLE clustered AS SELECT id, v, id % 2 AS half FROM items WHERE id <= 12000;
CREATE INDEX ON clustered USING gpuivfpq (v real_l2_ops, half) WITH (lists = 200);
CREATE INDEX ON clustered USING gpuivfpq (v real_ip_ops, half) WITH (lists = 200);
CREATE INDEX ON clustered USING gpuivfpq (v real_cosine_ops, half) WITH (lists = 200);
ANALYZE clustered;

-- The mean of each count that EXPLAIN shows, over 100 queries from the table's own clusters. A
-- single query proves little, because one that lies far from all rows rightly probes every list.
CREATE FUNCTION effort(source text, op text, k integer,
                       OUT lists numeric, OUT scored numeric, OUT reranked numeric, OUT rounds numeric)
LANGUAGE sql AS $$
  SELECT avg((node->'Lists Probed')::integer), avg((node->'Rows Scored')::integer),
         avg((node->'Rows Reranked')::integer), avg((node->'Rounds')::integer)
  FROM generate_series(1000001, 1000100) n,
       analyzed_node(nearest(source, format('v %s sample(%s)', op, n), k)) node
$$;

-- The bars for lists and scored rows are about twice the usual means, which leaves room for another
-- engine's training. A search of every list would score 12,000 rows, or 6,000 under the filter.
SELECT condition, k, name, lists <= max_lists AS few_lists, scored <= max_scored AS few_scored,
       reranked BETWEEN k AND max_reranked AS few_reranked, rounds <= 1.5 AS few_rounds
FROM (VALUES ('true',      10,  35, 2100,  15),
             ('true',     100,  60, 3600, 130),
             ('half = 1',  10,  65, 2000,  22),
             ('half = 1', 100, 130, 4400, 180)) bars (condition, k, max_lists, max_scored, max_reranked),
     operators, effort('clustered WHERE ' || condition, op, k)
ORDER BY condition DESC, k, name;

-- Neither a tie-break nor leaving out the nearest row takes a second round.
SELECT avg((analyzed_node(format('SELECT id FROM clustered ORDER BY v <-> sample(%s), id LIMIT 10', n))->'Rounds')::integer) < 1.3 AS tie_break,
       avg((analyzed_node(nearest('clustered WHERE id <> ' || n, format('v <-> sample(%s)', n)))->'Rounds')::integer) < 1.3 AS all_but_one
FROM generate_series(1, 50) n;
ROLLBACK;
