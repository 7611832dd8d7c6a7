"""The functions that take an index take a partitioned one."""

import psycopg
import pytest
from psycopg.rows import dict_row
from support import build, in_background, insert, statistics, table_scan, wait_until

from scripts.cluster import scalar

pytestmark = pytest.mark.usefixtures("worker_pass")

# Two levels. Partitions a and b get trained, few has too few rows for that, and empty has none.
# Partition b has its columns in another order.
TABLES = """
    CREATE TABLE items (id integer, embedding real[]) PARTITION BY RANGE (id);
    CREATE TABLE hidden.low PARTITION OF items FOR VALUES FROM (0) TO (4000)
      PARTITION BY RANGE (id);
    CREATE TABLE hidden.a PARTITION OF low FOR VALUES FROM (0) TO (1200);
    CREATE TABLE hidden.b (embedding real[], id integer);
    ALTER TABLE low ATTACH PARTITION b FOR VALUES FROM (1200) TO (4000);
    CREATE TABLE hidden.few PARTITION OF items FOR VALUES FROM (4000) TO (6000);
    CREATE TABLE hidden.empty PARTITION OF items FOR VALUES FROM (6000) TO (7000)
"""
ROWS = 4200
LEAVES = ("a", "b", "few", "empty")
QUERIES = "ARRAY(SELECT vector_for(-n) FROM generate_series(1, {}) n)"
SEARCH = "gpuivfpq_search('items_index', vector_for(1), 10, with_relid => true)"
READING = (SEARCH, "gpuivfpq_recall('items_index', 10, 5)")
MAINTAINING = ("gpuivfpq_check('items_index')", "gpuivfpq_train('items_index')")
INSPECTING = ("gpuivfpq_info('items_index')", "gpuivfpq_prewarm('items_index')")


@pytest.fixture(scope="module", autouse=True)
def role(cluster):
    with cluster.connect() as connection:
        connection.execute("CREATE SCHEMA hidden; CREATE ROLE ordinary LOGIN")


@pytest.fixture
def ordinary(cluster):
    with cluster.connect(user="ordinary") as ordinary:
        yield ordinary


def create_items(connection, key="embedding"):
    connection.execute("SET search_path = public, hidden")
    connection.execute(TABLES)
    insert(connection, 0, ROWS)
    build(
        connection,
        f"CREATE INDEX items_index ON items USING gpuivfpq ({key}) "
        "WITH (lists = 64, subvectors = 4, auto_train = off)",
    )
    for leaf in LEAVES:
        index = (
            f"SELECT indexrelid::regclass::text FROM pg_index WHERE indrelid = '{leaf}'::regclass"
        )
        connection.execute(f"ALTER INDEX {scalar(connection, index)} RENAME TO {leaf}_index")


def info(connection, table="items"):
    cursor = connection.cursor(row_factory=dict_row)
    return cursor.execute(f"SELECT * FROM gpuivfpq_info('{table}_index')").fetchone()


def found(connection, queries, k):
    """For each query, the (id, distance) of its rows in the order of their ranks."""
    rows = connection.execute(
        "SELECT query, rank, id, distance "
        f"FROM gpuivfpq_search('items_index', {QUERIES.format(queries)}, {k}, true) "
        "JOIN items ON items.tableoid = relid AND items.ctid = tid ORDER BY query, rank"
    )
    answers = [[] for _ in range(queries)]
    for query, rank, *row in rows:
        answers[query - 1].append(tuple(row))
        assert rank == len(answers[query - 1])
    return answers


def assert_search_is_exact(connection, queries=3, k=10):
    truth = [table_scan(connection, -n, k) for n in range(1, queries + 1)]
    assert found(connection, queries, k) == truth


def assert_refused(connection, call, message):
    with pytest.raises(psycopg.Error, match=message):
        connection.execute(f"SELECT {call}")


def notices_of(connection):
    notices = []
    connection.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    return notices


# gpuivfpq_search.


def test_search_gives_the_nearest_rows_of_all_partitions(connection):
    create_items(connection)
    connection.execute("DELETE FROM items WHERE id % 7 = 0")
    connection.execute("UPDATE items SET id = id + 6000 WHERE id < 100")  # They change partition.
    assert_search_is_exact(connection)
    connection.execute("SET work_mem = '64kB'")  # The merge spills.
    assert_search_is_exact(connection, 2, 2 * ROWS)


def test_search_refuses_to_give_tids_without_their_tables(connection):
    create_items(connection)
    for arguments in ("", ", false"):
        call = f"gpuivfpq_search('items_index', vector_for(1), 10{arguments})"
        assert_refused(connection, call, "(?s)does not identify a row.*with_relid => true")
    one = "SELECT * FROM gpuivfpq_search('a_index', vector_for(1), 1{})"
    (row,) = connection.execute(one.format("")).fetchall()
    assert connection.execute(one.format(", true")).fetchall() == [(*row, "a")]
    assert connection.execute(one.format(", false")).fetchall() == [(*row, None)]


@pytest.mark.usefixtures("pgvector")
@pytest.mark.parametrize("kind", ["vector", "halfvec"])
def test_search_takes_the_types_of_pgvector(connection, kind):
    with connection.transaction(force_rollback=True):
        connection.execute(
            "CREATE EXTENSION gpuivfpq_vector CASCADE; "
            f"CREATE TABLE items (id integer, v {kind}(1)) PARTITION BY LIST (id); "
            "CREATE TABLE one PARTITION OF items FOR VALUES IN (1); "
            "CREATE TABLE two PARTITION OF items DEFAULT; "
            "CREATE INDEX items_index ON items USING gpuivfpq (v); "
            "INSERT INTO items VALUES (1, '[1]'), (2, '[2]')"
        )
        rows = connection.execute(
            "SELECT query, relid::text FROM "
            f"gpuivfpq_search('items_index', ARRAY['[3]', NULL, '[0]']::{kind}[], 1, true)"
        )
        assert rows.fetchall() == [(1, "two"), (3, "one")]


def test_search_that_waited_for_a_rewrite_of_one_partition_loses_no_row(cluster, connection):
    create_items(connection)
    count = f"SELECT count(*) FROM gpuivfpq_search('items_index', vector_for(1), {ROWS}, true)"
    with cluster.connect() as reader:
        with connection.transaction():
            connection.execute("CREATE TEMP TABLE kept AS TABLE few; TRUNCATE few")
            connection.execute("INSERT INTO few TABLE kept")
            counting = in_background(scalar, reader, count)
            waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted"
            wait_until(lambda: scalar(connection, waiting), "the search waits")
        assert counting.result() == ROWS


def test_serializable_searches_conflict_with_inserts_into_a_partition(cluster, connection):
    create_items(connection)
    with cluster.connect() as other, pytest.raises(psycopg.errors.SerializationFailure):
        for client in (connection, other):
            client.execute(f"BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT {SEARCH}")
        for client in (connection, other):
            insert(client, 6000, 1)
        for client in (connection, other):
            client.execute("COMMIT")


def test_update_keeps_a_view_over_the_search_of_the_first_release(cluster, connection):
    connection.execute("CREATE DATABASE old")
    with cluster.connect("old") as old:
        old.execute(
            "CREATE EXTENSION gpuivfpq VERSION '0.1.0'; "
            "CREATE TABLE items AS SELECT '{3}'::real[] v; "
            "CREATE INDEX items_index ON items USING gpuivfpq (v); "
            "CREATE VIEW mine AS SELECT * FROM gpuivfpq_search('items_index', '{1}', 1)"
        )
        for statement in ("SELECT", "ALTER EXTENSION gpuivfpq UPDATE"):
            old.execute(statement)
            for source in ("mine", "gpuivfpq_search('items_index', '{1}', 1)"):
                assert old.execute(f"SELECT * FROM {source}").fetchall() == [(1, 1, "(0,1)", 2)]


# gpuivfpq_recall.


def test_recall_is_that_of_the_merged_answers(connection):
    queries, k = 30, 10
    create_items(connection)
    # Otherwise a search may find one more neighbour than it did before, as the cache fills.
    for leaf in ("a", "b"):
        connection.execute(f"ALTER INDEX {leaf}_index SET (cache_vectors = off)")
    recall = f"SELECT gpuivfpq_recall('items_index', {QUERIES.format(queries)}, {k})"
    assert scalar(connection, recall) == 1
    connection.execute("SET gpuivfpq.target_recall = 0.5; SET gpuivfpq.probes = 1")
    hits = sum(
        len(set(answer) & set(table_scan(connection, -number, k)))
        for number, answer in enumerate(found(connection, queries, k), 1)
    )
    assert 0 < hits < 0.9 * queries * k
    assert scalar(connection, recall) == hits / (queries * k)


def test_sampled_row_is_not_its_own_neighbour(connection):
    create_items(connection)
    connection.execute("SET gpuivfpq.target_recall = 0.5; SET gpuivfpq.probes = 1")
    assert 0.1 < scalar(connection, "SELECT gpuivfpq_recall('items_index', 1)") < 0.95
    # These two rows have the same TID, and each is the other's only neighbour.
    connection.execute("TRUNCATE items; INSERT INTO items VALUES (1, '{1}')")
    assert scalar(connection, "SELECT gpuivfpq_recall('items_index')") is None
    connection.execute("INSERT INTO items VALUES (6000, '{2}')")
    assert scalar(connection, "SELECT gpuivfpq_recall('items_index')") == 1


def test_recall_samples_partitions_in_proportion_to_their_rows(connection):
    """Only a search for a row of partition a misses neighbours: the others lie far apart."""
    create_items(connection)
    connection.execute("TRUNCATE b, few; SET gpuivfpq.target_recall = 0.5; SET gpuivfpq.probes = 1")
    recall = "SELECT gpuivfpq_recall('{}_index', 10, 800)"
    loss = 1 - scalar(connection, recall.format("a"))
    connection.execute(
        "INSERT INTO few SELECT 4000 + n, array_fill(100 + n::real, '{16}') "
        "FROM generate_series(1, 400) n"
    )
    assert loss > 0.1
    assert 1 - scalar(connection, recall.format("items")) == pytest.approx(0.75 * loss, rel=0.12)


# gpuivfpq_info, gpuivfpq_train, gpuivfpq_prewarm and gpuivfpq_check.


def test_info_sums_up_the_partitions(connection):
    create_items(connection)
    connection.execute("SELECT gpuivfpq_prewarm('items_index')")
    a, b = info(connection, "a"), info(connection, "b")
    assert a["imbalance"] != b["imbalance"]
    assert info(connection) == {
        **a,
        "rows": ROWS,
        "trained_rows": 4000,
        "lists": 128,
        "gpu_bytes": a["gpu_bytes"] + b["gpu_bytes"],
        **{name: pytest.approx(0.3 * a[name] + 0.7 * b[name]) for name in ("imbalance", "drift")},
    }
    connection.execute("ALTER INDEX a_index SET (subvectors = 8)")
    build(connection, "REINDEX INDEX a_index")
    assert (info(connection)["subvectors"], info(connection)["bits"]) == (None, 8)


def test_train_trains_each_partition_that_has_enough_rows(connection):
    create_items(connection)
    insert(connection, ROWS, 1000)
    connection.execute("DELETE FROM a WHERE id < 100")
    assert not info(connection)["trained"]
    notices = notices_of(connection)
    assert scalar(connection, "SELECT gpuivfpq_train('items_index')")
    assert [info(connection, leaf)["trained_rows"] for leaf in LEAVES] == [1100, 2800, 1200, 0]
    assert notices == ['index "empty_index" was not trained, since that takes 1024 vectors']
    assert info(connection)["trained"]
    assert_search_is_exact(connection)


def test_train_refuses_a_statement_that_is_writing_a_partition(connection):
    create_items(connection)
    with pytest.raises(psycopg.errors.ObjectInUse):
        connection.execute(
            "UPDATE items SET embedding = vector_for(0) WHERE gpuivfpq_train('items_index')"
        )


def test_prewarm_loads_the_partitions_and_counts_those_that_stay(connection, configure):
    create_items(connection)
    prewarm = "SELECT gpuivfpq_prewarm('items_index')"
    total = scalar(connection, prewarm)
    sizes = [statistics(connection, leaf).gpu_bytes for leaf in LEAVES]
    assert total == sum(sizes) and all(sizes[:2])
    cached = "SELECT sum(cached_vectors) FROM gpuivfpq_stats"
    assert scalar(connection, cached) == 4000

    # With one list, an index takes about the room that is reserved for it.
    for leaf in ("a", "b"):
        connection.execute(f"ALTER INDEX {leaf}_index SET (lists = 1, cache_vectors = off)")
    build(connection, "REINDEX INDEX items_index")
    configure({"gpuivfpq.gpu_memory": int(0.9 * scalar(connection, prewarm) / 1024)})
    notices = notices_of(connection)
    assert scalar(connection, prewarm) == statistics(connection, "b").gpu_bytes > 0
    assert notices == ['index "a_index" was loaded, but has been evicted again']


def test_check_finds_a_row_that_one_partitions_index_lacks(connection):
    create_items(connection)
    connection.execute(f"SELECT {MAINTAINING[0]}")
    ready = "UPDATE pg_index SET indisready = {} WHERE indexrelid = 'few_index'::regclass"
    connection.execute(ready.format(False))
    insert(connection, ROWS, 1)
    connection.execute(ready.format(True))
    with pytest.raises(psycopg.errors.IndexCorrupted, match="few_index"):
        connection.execute(f"SELECT {MAINTAINING[0]}")


# Incomplete trees.


def test_index_without_partitions_is_empty(connection):
    connection.execute(
        "CREATE TABLE items (id integer, embedding real[]) PARTITION BY RANGE (id); "
        "CREATE INDEX items_index ON items USING gpuivfpq (embedding)"
    )
    assert found(connection, 1, 10) == [[]]
    calls = ", ".join((READING[1], *MAINTAINING, INSPECTING[1]))
    assert connection.execute(f"SELECT {calls}").fetchone() == (None, "", False, 0)
    known = {name: value for name, value in info(connection).items() if value is not None}
    assert known == {"trained": False, "rows": 0, "lists": 0, "gpu_bytes": 0, "trained_rows": 0}


def test_index_is_not_valid_until_every_partition_is_attached(connection):
    create_items(connection)
    connection.execute(
        "DROP INDEX items_index; CREATE INDEX items_index ON ONLY items USING gpuivfpq (embedding)"
    )
    attached = 0
    for table, rows in (("low", 4000), ("few", 200), ("empty", 0)):
        build(
            connection,
            f"CREATE INDEX {table}_index ON {table} USING gpuivfpq (embedding) "
            "WITH (subvectors = 4)",
        )
        for call in READING + MAINTAINING:
            assert_refused(connection, call, f'(?s)is not valid.*partition "{table}"')
        assert info(connection)["rows"] == attached
        assert bool(scalar(connection, f"SELECT {INSPECTING[1]}")) == bool(attached)
        connection.execute(f"ALTER INDEX items_index ATTACH PARTITION {table}_index")
        attached += rows
    assert info(connection, "low")["rows"] == 4000
    assert_search_is_exact(connection)


def test_only_search_refuses_a_foreign_partition(connection):
    create_items(connection)
    with connection.transaction(force_rollback=True):
        connection.execute(
            "CREATE FOREIGN DATA WRAPPER idle; CREATE SERVER far FOREIGN DATA WRAPPER idle; "
            "CREATE FOREIGN TABLE remote PARTITION OF low DEFAULT SERVER far"
        )
        assert info(connection)["rows"] == ROWS
        calls = ", ".join((READING[1], *MAINTAINING, f"{INSPECTING[1]} > 0"))
        assert connection.execute(f"SELECT {calls}").fetchone() == (1, "", True, True)
        assert_refused(connection, SEARCH, '(?s)partition "remote", a foreign table.*LATERAL')


def test_partition_that_is_being_detached_is_left_out_as_by_a_query(cluster, connection):
    create_items(connection)
    with cluster.connect() as reader, reader.transaction():
        reader.execute("SELECT count(*) FROM items")
        connection.execute("SET lock_timeout = 10")
        with pytest.raises(psycopg.errors.LockNotAvailable):
            connection.execute("ALTER TABLE items DETACH PARTITION few CONCURRENTLY")
    assert info(connection)["rows"] == 4000
    assert_search_is_exact(connection, 1, ROWS)
    connection.execute("DROP TABLE few")


# Rights.


def test_rights_on_the_parent_are_enough_and_give_none_on_a_partition(connection, ordinary):
    create_items(connection)
    connection.execute("GRANT SELECT ON a, b, few, empty TO ordinary")
    for call in READING + INSPECTING:
        assert_refused(ordinary, call, "permission denied for table items")
    connection.execute("REVOKE SELECT ON a, b, few, empty FROM ordinary")

    connection.execute("GRANT SELECT (ctid, id, embedding) ON items TO ordinary")
    assert_refused(ordinary, SEARCH, "permission denied for table items")
    connection.execute("GRANT SELECT (tableoid) ON items TO ordinary")
    # A query of the parent ignores a partition's policies too.
    connection.execute("ALTER TABLE a ENABLE ROW LEVEL SECURITY")
    assert_search_is_exact(ordinary)
    for call in READING + INSPECTING:
        ordinary.execute(f"SELECT {call}")
    for call in MAINTAINING:
        assert_refused(ordinary, call, "must be owner")

    connection.execute("ALTER TABLE items OWNER TO ordinary")
    leaf = scalar(connection, "SELECT 'b_index'::regclass::oid")
    for call in READING + INSPECTING + MAINTAINING:
        ordinary.execute(f"SELECT {call}")
        assert_refused(ordinary, call.replace("'items_index'", str(leaf)), "permission denied")


def test_each_partition_runs_the_expression_as_its_own_owner(connection, cleanup):
    connection.execute(
        "CREATE FUNCTION witness(id integer) RETURNS integer IMMUTABLE LANGUAGE plpgsql AS $$BEGIN "
        "IF id % 20 = 0 THEN RAISE NOTICE '% %', current_user, id < 1200; END IF; RETURN 16; END$$"
    )
    cleanup.callback(connection.execute, "DROP FUNCTION witness CASCADE")
    create_items(connection, key="(embedding[1:public.witness(id)])")
    connection.execute("ALTER TABLE a OWNER TO ordinary")
    notices = notices_of(connection)
    search = SEARCH.replace(", 10,", ", 200,")
    for call in (search, "gpuivfpq_recall('items_index', 20, 20)", *MAINTAINING):
        notices.clear()
        connection.execute(f"SELECT {call}")
        ways = {notice for notice in notices if "not trained" not in notice}
        assert ways == {"ordinary t", "postgres f"}, call
