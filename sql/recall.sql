-- The default target holds at any LIMIT and under any filter.

-- At each depth, for each operator class.
SELECT name, k, recalls_well(nearest('items', 'v ' || op || ' sample($1)', k), runs)
FROM operators, (VALUES (1, 150), (10, 40), (100, 15), (1000, 3)) depths (k, runs)
ORDER BY name, k;

-- Under filters that pass a tenth of the rows, a hundredth, and one cluster, which is seldom the
-- query's own.
SELECT name, filter,
       recalls_well(nearest('items WHERE ' || filter, 'v ' || op || ' sample($1)'), 25)
FROM operators, unnest(ARRAY['id % 10 = 0', 'id % 100 = 0', 'id % 23 = 0']) filter
ORDER BY name, filter COLLATE "C";

-- A higher target is met too.
SET gpuivfpq.target_recall = 0.995;
SELECT name, recall(nearest('items', 'v ' || op || ' sample($1)')) >= 0.97 AS met
FROM operators ORDER BY name;
