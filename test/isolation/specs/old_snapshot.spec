# A search that begins under an old snapshot sees that snapshot's rows, or refuses the index.

# Pages have room for HOT updates.
setup { CALL create_items(2000, fillfactor => 40); }

teardown { DROP TABLE items; }

session old
step snapshot { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM points; SAVEPOINT s; }
step old_search { SELECT * FROM compare(); }
step old_scans {
  SET LOCAL enable_seqscan = off;
  SELECT kind, uses_index(query) AS indexed, agree(hits_of(query), by_table(truth), ordered) AS exact
  FROM searches WHERE kind <> 'batch';
}
step old_batch { SELECT count(*) FROM gpuivfpq_search('items_index', vector_for(0), 10); }
# Below a target of 1, fine codes rank the rows, and only their visibility is read.
step old_refined_batch {
  SELECT count(*) AS rows, count(id) AS visible
  FROM gpuivfpq_search('items_index', vector_for(0), 200) LEFT JOIN items ON items.ctid = tid;
}
step old_train { SELECT train(); }
step old_check { SELECT gpuivfpq_check('items_index'); }
step recover { ROLLBACK TO s; }
step commit { COMMIT; }

session new
step build { CALL create_index(); }
step settle { CALL await_horizon(); }
step insert { CALL add_items(20000, 500); }
step delete { DELETE FROM items WHERE id % 4 = 0; }
step move { UPDATE items SET embedding = vector_for(-id) WHERE id % 4 = 1; }
step annotate { UPDATE items SET note = note + 1 WHERE id % 4 = 2; }
step vacuum { VACUUM (INDEX_CLEANUP ON, TRUNCATE OFF) items; }
step train { SELECT train(); }
step reindex { SET gpuivfpq.device = cpu; REINDEX INDEX items_index; RESET gpuivfpq.device; }
step search { SELECT * FROM compare(); }
step check { SELECT gpuivfpq_check('items_index'); }

# Changes, VACUUM and a training by others.
permutation build snapshot insert delete move annotate vacuum old_search old_refined_batch
  train vacuum old_search old_refined_batch old_check commit vacuum search check

# A training under the old snapshot loses no row, old or new.
permutation build snapshot insert delete move annotate old_train old_search search commit check

# A later build or rebuild holds rows that only the old snapshot sees.
permutation snapshot insert delete build old_search old_refined_batch old_check commit
permutation build snapshot delete move annotate reindex old_search old_check commit

# Vectors that changed before there was an index leave broken HOT chains, of which a build holds
# only the last row. Neither a rebuild nor a training makes it fit for the old snapshot, and a
# training under that snapshot must not index the vectors that it sees.
permutation snapshot move build settle reindex train old_scans old_batch recover old_check recover
  old_train recover search check commit
