-- The average of rows on several topics, which is how a recommender asks, meets the target. It lies
-- about as near to many lists as to one, although its neighbours are no farther than a row's.

BEGIN;
CALL make_table('articles', 10000, 'on_topic(id % 200, id)');
CALL make_indexes('articles', options => 'WITH (lists = 200)');

-- The average of so many rows of the table, which n picks.
CREATE FUNCTION profile(n integer, size integer) RETURNS real[] LANGUAGE sql IMMUTABLE
  RETURN ARRAY(SELECT avg(x)
               FROM generate_series(1, size) pick,
                    CAST(5000.5 + 4999 * noise(n, pick) AS integer) id,
                    unnest(on_topic(id % 200, id)) WITH ORDINALITY components (x, d)
               GROUP BY d ORDER BY d);

-- An average may need most lists, but that is no reason to read many rows from the table.
SELECT size, name, recalls_well(query), reranked <= 150 AS few_reranked
FROM unnest('{3,20}'::integer[]) size, operators,
     nearest('articles', format('v %s profile($1, %s)', op, size)) query, mean_work(query)
ORDER BY size, name;

-- A query on one topic still needs only a small part of the 10,000 rows.
SELECT name, recalls_well(query), scored <= 2500 AS few_scored, reranked <= 40 AS few_reranked
FROM operators, nearest('articles', format('v %s on_topic($1 %% 200, $1)', op)) query, mean_work(query)
ORDER BY name;
ROLLBACK;
