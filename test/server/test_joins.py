"""Joins that start a search for each outer row, whose first rounds go to the GPU in batches.

The oracle is the same statement with no vector index. Batches are counted from the debug log,
which parallel workers and scans under row security write too.
"""

import re
from collections import namedtuple
from contextlib import contextmanager

import psycopg
import pytest
from support import (
    ROWS,
    build,
    in_background,
    insert,
    paused,
    prewarm,
    terminate,
    using,
    wait_until,
    wait_until_queued,
    worker_pid,
)

from scripts.cluster import scalar

pytestmark = pytest.mark.usefixtures("worker_pass")

SETTINGS = {
    "enable_seqscan": "on",
    "max_parallel_workers_per_gather": 0,
    "gpuivfpq.target_recall": 0.95,
}
EXACT = {"gpuivfpq.target_recall": 1}
ALONE = "q.id + random() > 0"  # A volatile condition, which keeps a join from being batched.
QUESTIONS = 150
TENANTS = 4
PARALLEL = {
    "max_parallel_workers_per_gather": 2,
    "parallel_leader_participation": "off",
    "parallel_setup_cost": 0,
    "parallel_tuple_cost": 0,
    "min_parallel_table_scan_size": 0,
}

# Every 25th question is NULL, and of the others every second is the copy of an item.
TABLES = f"""
    CREATE TABLE items AS
      SELECT id, vector_for(id) embedding, id % {TENANTS} tenant, id % 10 kind
      FROM generate_series(0, {ROWS - 1}) id;
    CREATE TABLE parts (LIKE items) PARTITION BY HASH (tenant);
    CREATE TABLE part_0 PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE part_1 PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 1);
    INSERT INTO parts SELECT id, vector_for(id), id % {TENANTS}, id % 10
      FROM generate_series(0, {3 * ROWS - 1}) id;
    CREATE TABLE kinds AS SELECT kind, kind < 3 wanted FROM generate_series(0, 9) kind;
    CREATE TABLE questions AS
      SELECT id, CASE WHEN id % 25 <> 0 THEN vector_for(id * (1 - id % 2 * 2)) END embedding,
             id % {TENANTS} tenant, id % 11 size
      FROM (SELECT generate_series(1, {QUESTIONS})) numbers (id);
    CREATE ROLE reader;
    GRANT SELECT ON items, questions TO reader;
    CREATE POLICY own ON items USING (tenant = (SELECT current_setting('app.tenant')::integer));
    ALTER TABLE items ENABLE ROW LEVEL SECURITY;
    CREATE SEQUENCE counter;
    CREATE FUNCTION noisy(id integer) RETURNS real[] STABLE LANGUAGE plpgsql
      AS $$ BEGIN RAISE NOTICE 'noisy %', id; RETURN vector_for(-id); END $$;
    CREATE FUNCTION broken_at(id integer, bad integer) RETURNS real[] IMMUTABLE
      RETURN vector_for(id + 0 / (id - bad));
"""
INDEXES = """
    CREATE INDEX items_index ON items USING gpuivfpq (embedding, tenant)
      WITH (lists = 16, auto_train = off);
    CREATE INDEX ON parts USING gpuivfpq (embedding) WITH (lists = 16, auto_train = off);
"""


def top(where="true", table="items", query="q.embedding", limit=3):
    return f"SELECT id FROM {table} i WHERE {where} ORDER BY embedding <-> {query} LIMIT {limit}"


def lateral(inner=None, outer="questions", rest="WHERE q.embedding IS NOT NULL"):
    """All rows tie in their distance from NULL, so `rest` leaves such questions out."""
    return f"SELECT q.id, near.id FROM {outer} q, LATERAL ({inner or top()}) near {rest}"


def select_list(inner=None, rest="WHERE embedding IS NOT NULL"):
    return f"SELECT q.id, ARRAY({inner or top()}) FROM questions q {rest}"


def within(table="items", radius=0.1):
    return f"SELECT FROM {table} i WHERE i.embedding <-> q.embedding < {radius}"


Run = namedtuple("Run", "rows batches batched searches notices")


def run(connection, statement, values=None):
    """`batches` has the size of each batch that was waited for, and `batched` their sum."""
    messages = []

    def note(message):
        messages.append(message.message_primary)

    connection.add_notice_handler(note)
    try:
        with settings(connection, {"client_min_messages": "debug1", **(values or {})}):
            result = connection.execute(statement)
            rows = result.fetchall() if result.description else []
    finally:
        connection.remove_notice_handler(note)
    log = "\n".join(messages)
    batches = [int(size) for size in re.findall(r"gpuivfpq batch for .*: searches (\d+)", log)]
    searches = log.count("gpuivfpq scan of")
    return Run(rows, batches, sum(batches), searches, re.findall(r"noisy (\d+)", log))


@contextmanager
def settings(connection, values):
    for name, value in values.items():
        connection.execute(f"SET {name} = '{value}'")
    try:
        yield
    finally:
        if connection.info.transaction_status.name != "INERROR":
            connection.execute("; ".join(f"RESET {name}" for name in values))


def truth(connection, statement):
    with settings(connection, {"gpuivfpq.enable_scan": "off"}):
        return connection.execute(statement).fetchall()


def plan_of(connection, statement, options="COSTS OFF"):
    return "\n".join(line for (line,) in connection.execute(f"EXPLAIN ({options}) {statement}"))


def counts(connection, statement):
    """The batches that were sent, and the searches that took a round from one."""
    plan = plan_of(connection, statement, "ANALYZE")
    return tuple(
        sum(map(int, re.findall(rf"^ *{label}: (\d+)$", plan, re.MULTILINE)))
        for label in ("Batches", "Batched Searches")
    )


def assert_batched(found):
    assert found.batched >= 0.8 * found.searches > 0
    assert len(found.batches) <= found.searches / 5


@pytest.fixture(scope="module")
def tables(cluster):
    with cluster.connect() as connection:
        connection.execute(TABLES)
        build(connection, INDEXES)
        connection.execute("ANALYZE; SELECT gpuivfpq_prewarm(indexrelid) FROM gpuivfpq_stats")


@pytest.fixture
def session(cluster, tables):
    """A new connection, so the library is loaded only while its first query is planned."""
    with cluster.connect() as connection:
        yield connection


# Answers.

SHAPES = {
    "lateral": lateral(),
    "left join": f"SELECT q.id, near.id FROM questions q LEFT JOIN LATERAL "
    f"({top('embedding <-> q.embedding < 1.5')}) near ON true",
    "expression": lateral(
        top(query="vector_for(-q.id)"), "(SELECT generate_series(1, 100) id)", rest=""
    ),
    "tie-break and offset": lateral(top(query="q.embedding, id", limit="2 OFFSET 1")),
    "limit from the row": lateral(top(limit="q.size")),
    "filter column": lateral(top("tenant = q.tenant")),
    "other filter": lateral(top("id <> q.id")),
    "one-time filter": lateral(top("q.tenant <> 1")),
    "inner join": lateral(top("wanted", "(items JOIN kinds USING (kind))")),
    "inner aggregate": lateral(f"SELECT array_agg(id) id FROM ({top()}) t"),
    "partitions": lateral(top(table="parts")),
    "two in a row": f"SELECT q.id, near.id FROM questions p, LATERAL "
    f"({top(query='p.embedding', limit=1).replace('SELECT id', 'SELECT *')}) q, "
    f"LATERAL ({top()}) near WHERE p.id % 25 <> 0",
    "pruned partitions": lateral(top("tenant = q.tenant", "parts")),
    "partition after partition": lateral(
        top("tenant = q.tenant", "parts"), "(TABLE questions ORDER BY tenant, id OFFSET 0)"
    ),
    "select list": select_list(),
    "select list over partitions": select_list(top(table="parts")),
    "select list after a sort": select_list(rest="WHERE id % 25 <> 0 ORDER BY -id LIMIT 100"),
    "aggregate": f"SELECT sum(({top(limit=1)})) FROM questions q WHERE id % 25 <> 0",
    "set-returning": f"SELECT id, unnest(ARRAY({top()})) FROM questions q WHERE id % 25 <> 0",
    "threshold": "SELECT q.id, i.id FROM questions q JOIN items i "
    "ON i.embedding <-> q.embedding < 0.1",
    "threshold over partitions": "SELECT q.id, i.id FROM questions q JOIN parts i "
    "ON 1 - (i.embedding <-> q.embedding) > 0.9 AND i.kind < 5",
    "not exists": f"SELECT id FROM questions q WHERE NOT EXISTS ({within()})",
    "exists in the select list": f"SELECT id, EXISTS ({within()}) FROM questions q",
}


@pytest.mark.parametrize("shape", SHAPES)
def test_batched_join_gives_the_rows_of_a_table_scan_in_their_order(session, shape):
    assert_batched(run(session, SHAPES[shape]))
    found = run(session, SHAPES[shape], EXACT)
    assert found.rows == truth(session, SHAPES[shape]) and found.batched


@pytest.mark.parametrize("where", ["true", "tenant = q.tenant", "kind < 2", "id % 9 = q.id % 9"])
def test_approximate_answers_are_those_of_searches_that_go_alone(session, where):
    session.execute("SET gpuivfpq.target_recall = 0.5")
    statement = lateral(top(where, limit=10))
    found, alone = run(session, statement), run(session, f"{statement} AND {ALONE}")
    assert found.batches and not alone.batches
    assert found.rows == alone.rows
    assert where != "true" or found.rows != truth(session, statement)


def test_searches_among_a_filters_rows_are_batched(session):
    statement = SHAPES["inner join"]
    assert "Filter Method: search the rows of a join\n" in plan_of(session, statement, "ANALYZE")
    assert counts(session, statement)[1] >= 0.9 * QUESTIONS


def test_null_questions_keep_their_places(session):
    inner = "SELECT embedding <-> q.embedding id FROM items ORDER BY 1 LIMIT 2"
    found = run(session, lateral(inner, rest=""), EXACT)
    assert found.rows == truth(session, lateral(inner, rest="")) and found.batched


def test_policy_applies_and_explain_shows_no_count(session):
    session.execute("SET ROLE reader; SET app.tenant = 2")
    found = run(session, lateral())
    assert {item % TENANTS for _, item in found.rows} == {2}
    assert found.rows == run(session, f"{lateral()} AND {ALONE}").rows
    assert_batched(found)
    plan = plan_of(session, lateral(), "ANALYZE")
    assert "gpuivfpq batch" in plan and "Batche" not in plan


def test_policy_applies_to_a_threshold(session):
    everyone = truth(session, SHAPES["not exists"])
    session.execute("SET ROLE reader; SET app.tenant = 2")
    found = run(session, SHAPES["not exists"])
    assert found.rows == truth(session, SHAPES["not exists"]) != everyone
    assert_batched(found)


def test_backend_that_holds_the_index_itself_batches_too(session):
    expected = run(session, lateral()).rows
    found = run(session, lateral(), {"gpuivfpq.shared_worker": "off"})
    assert found.rows == expected
    assert_batched(found)


def test_rescan_drops_the_rows_that_were_read_ahead(session):
    some = lateral(rest="WHERE q.embedding IS NOT NULL AND q.tenant = n LIMIT 30")
    statement = f"SELECT n, s.* FROM generate_series(2, 3) n, LATERAL ({some}) s"
    found = run(session, statement, EXACT)
    assert found.rows == truth(session, statement) and found.batches


def test_subquery_that_two_select_lists_share_gets_each_ones_vector(session):
    session.execute("CREATE INDEX ON parts (id)")
    statement = (
        f"SELECT id, CASE WHEN id % 3 > 0 THEN ARRAY({top()}) END FROM parts q "
        "WHERE id < 60 ORDER BY 1, 2"
    )
    found = run(session, statement, EXACT)
    assert found.rows == truth(session, statement) and found.batches


def test_delete_from_a_partitioned_table_is_batched(session):
    statement = f"DELETE FROM parts q WHERE id BETWEEN 1900 AND 2100 AND EXISTS ({within()})"
    assert "gpuivfpq batch" in plan_of(session, statement, "VERBOSE")
    with session.transaction(force_rollback=True):
        found = run(session, f"{statement} RETURNING id")
    assert sorted(found.rows) == [(copied,) for copied in range(1900, ROWS)]
    assert_batched(found)


@pytest.mark.parametrize(
    "statement",
    [
        f"SELECT rank() OVER (ORDER BY size), ARRAY({top()}) FROM questions q ORDER BY id LIMIT 9",
        "SELECT (q.pair).size, near.id FROM (SELECT embedding, pair FROM "
        f"(TABLE questions OFFSET 0) pair OFFSET 0) q, LATERAL ({top()}) near",
    ],
)
def test_explain_can_name_windows_and_the_fields_of_records(session, statement):
    assert re.search(r"Output: .*(rank\(\) OVER|\)\.size)", plan_of(session, statement, "VERBOSE"))


def test_small_work_mem_makes_small_batches(session):
    large = run(session, lateral())
    session.execute("SET work_mem = '64kB'")
    small = run(session, lateral())
    assert small.rows == large.rows
    assert max(small.batches) < 16 < max(large.batches)


def test_memory_does_not_grow_with_the_outer_rows(session):
    session.execute("""CREATE FUNCTION pg_temp.used() RETURNS numeric LANGUAGE plpgsql AS $$ BEGIN
                         RETURN (SELECT sum(used_bytes) FROM pg_backend_memory_contexts
                                 WHERE name = 'ExecutorState');
                       END $$""")
    statement = f"""SELECT CASE WHEN q.id IN (10, 40, 140) THEN pg_temp.used() END
                    FROM questions q, LATERAL ({top("id <> q.id", limit=1)}) near"""
    _, early, late = (size for (size,) in session.execute(statement) if size)
    assert late - early < 1000


def test_cpu_reads_no_row_ahead(session):
    with using(session, "cpu"):
        assert counts(session, lateral()) == (0, 0)
        plan = plan_of(session, lateral(rest="LIMIT 30"), "ANALYZE")
    assert re.search(r"on questions q .*actual .* rows=10\b", plan)


def test_rounds_that_no_search_takes_are_few(session):
    statement = f"SELECT CASE WHEN id % 20 = 1 THEN ARRAY({top()}) END FROM questions q"
    assert counts(session, statement)[0] <= run(session, statement).searches


# What a query could notice.


def test_limit_ends_the_query_soon(session):
    plan = plan_of(session, lateral(rest="LIMIT 30"), "ANALYZE")
    assert "Not Batched" not in plan
    assert 10 < float(re.search(r"on questions q .*actual .* rows=([\d.]+)", plan)[1]) <= 30


def test_limit_does_not_wait_for_a_row_that_a_long_scan_never_finds(session):
    session.execute("SET cpu_tuple_cost = 1; SET enable_indexscan = on")
    statement = lateral(outer="items", rest="WHERE q.kind = q.id LIMIT 30")
    assert "Rows Removed by Filter" not in plan_of(session, statement, "ANALYZE")


def test_limit_still_bounds_a_sort_below_the_select_list(session):
    plan = plan_of(session, select_list(rest="ORDER BY -id LIMIT 20"), "ANALYZE")
    assert "top-N heapsort" in plan and "Batches" in plan


VOLATILE_OUTER_ROWS = {
    "filter": "(SELECT * FROM questions WHERE nextval('counter') > 0) q",
    "output": "(SELECT *, nextval('counter') FROM questions) q",
    "subquery": "(SELECT * FROM questions WHERE (SELECT nextval('counter') + id) > 0) q",
    "with": "counted q",
}


@pytest.mark.parametrize("outer", VOLATILE_OUTER_ROWS)
def test_volatile_function_of_an_outer_row_does_not_run_early(session, outer):
    statement = (
        "WITH counted AS (SELECT *, nextval('counter') FROM questions) "
        f"SELECT q.id, currval('counter') FROM {VOLATILE_OUTER_ROWS[outer]}, "
        f"LATERAL ({top(limit=1)}) near"
    )
    session.execute("ALTER SEQUENCE counter RESTART")
    assert run(session, statement).rows == [(n, n) for n in range(1, QUESTIONS + 1)]
    assert "Not Batched: reading outer rows may have side" in plan_of(session, statement)


def test_volatile_function_that_a_sort_has_finished_with_is_no_obstacle(session):
    assert_batched(run(session, lateral(outer="(TABLE questions ORDER BY random() LIMIT 100)")))


@pytest.mark.parametrize(
    "inner",
    [
        top(query="(SELECT vector_for(q.id + 0 * nextval('counter')))"),
        top(limit="1 + 0 * nextval('counter')"),
        top("(SELECT nextval('counter') + q.id) > 0"),
    ],
)
def test_volatile_function_of_a_search_runs_as_often_as_with_no_index(session, inner):
    statement = (
        f"SELECT currval('counter') FROM questions q, LATERAL ({inner}) near WHERE q.id < 20"
    )
    session.execute("ALTER SEQUENCE counter RESTART")
    expected = truth(session, statement)
    session.execute("ALTER SEQUENCE counter RESTART")
    assert run(session, statement).rows == expected


@pytest.mark.parametrize("form", [lateral, select_list])
def test_query_vector_is_computed_once(session, form):
    found = run(session, form(top(query="noisy(q.id)"), rest=""))
    assert found.notices == [str(n) for n in range(1, QUESTIONS + 1)]
    assert_batched(found)


SET_FOR_EACH_ROW = "set_config('app.id', q.id::text, true)"
SETTING = "current_setting('app.id')::integer"


@pytest.mark.parametrize(
    "statement",
    [
        f"SELECT {SET_FOR_EACH_ROW}, ARRAY({top('id <> -q.id', query=f'vector_for({SETTING})')}) "
        "FROM questions q",
        f"SELECT {SET_FOR_EACH_ROW}, near.id FROM questions q, LATERAL ({top(limit=1)}) near "
        f"WHERE q.id > {SETTING} + 1 AND q.embedding IS NOT NULL",
    ],
    ids=["query vector", "outer filter"],
)
def test_setting_that_the_statement_changes_is_not_read_early(session, statement):
    session.execute("SET app.id = 0")
    assert run(session, statement, EXACT).rows == truth(session, statement)
    assert "Not Batched: the statement calls set_config" in plan_of(session, statement)


@pytest.mark.parametrize(
    "statement",
    [
        "INSERT INTO answers SELECT id FROM ({}) found (id, near) "
        "ON CONFLICT (id) DO UPDATE SET {}",
        "MERGE INTO answers a USING ({} OFFSET 0) found (id, near) ON a.id = found.id "
        "WHEN MATCHED THEN UPDATE SET {}",
    ],
    ids=["on conflict", "merge"],
)
def test_set_config_is_seen_in_the_action_of_a_write(session, statement):
    statement = statement.format(lateral(), "note = set_config('app.id', '1', true)")
    with session.transaction(force_rollback=True):
        session.execute("CREATE TABLE answers (id integer PRIMARY KEY, note text)")
        plan = "\n".join(line for (line,) in session.execute(f"EXPLAIN {statement}"))
    assert "Not Batched: the statement calls set_config" in plan


BROKEN_ROW = 22
BROKEN = f"broken_at(q.id, {BROKEN_ROW})"
NEVER_REACHED = {
    "vector": lateral(top(query=BROKEN), rest="LIMIT 60"),
    "filter": lateral(rest=f"WHERE {BROKEN} IS NOT NULL LIMIT 60"),
    "bad array": lateral(
        outer=f"(SELECT id, CASE id WHEN {BROKEN_ROW} THEN '{{NULL}}' ELSE embedding END embedding "
        "FROM questions)",
        rest="LIMIT 60",
    ),
    "short array": lateral(
        outer=f"(SELECT id, CASE id WHEN {BROKEN_ROW} THEN '{{1}}' ELSE embedding END embedding "
        "FROM questions)",
        rest="LIMIT 60",
    ),
    "select list": select_list(top(query=BROKEN), rest="LIMIT 20"),
    "join below a select list": lateral(top(query=BROKEN), rest="LIMIT 60").replace(
        "near.id", f"({top(limit=1)})"
    ),
    "exists": f"SELECT EXISTS ({lateral(top(query=BROKEN), rest='OFFSET 57')})",
    "case": f"SELECT CASE WHEN id <> {BROKEN_ROW} THEN ({top(query=BROKEN, limit=1)}) END "
    "FROM questions q",
    "one-time filter": lateral(top(f"q.id <> {BROKEN_ROW}", query=BROKEN), rest=""),
    "limit 0": lateral(top(query=BROKEN, limit=f"least(1, abs(q.id - {BROKEN_ROW}))"), rest=""),
}


@pytest.mark.parametrize("case", NEVER_REACHED)
def test_row_that_is_never_reached_raises_no_error(session, case):
    found = run(session, NEVER_REACHED[case])
    assert found.searches >= 20 and found.rows


# After the rows that the query needs, these come to an expression that uses no column, and fails.
UNSET = "current_setting('app.unset')::real[]"
NEEDED = ", ".join(f"({id}, vector_for({id}))" for id in range(1, BROKEN_ROW))
NEVER_EVALUATED = {
    "or": f"(SELECT * FROM questions WHERE id < {BROKEN_ROW} OR id = (SELECT kind FROM kinds))",
    "case": f"(SELECT id, CASE WHEN id < {BROKEN_ROW} THEN embedding ELSE {UNSET} END embedding "
    "FROM questions)",
    "values": f"(SELECT column1 id, column2 embedding FROM (VALUES {NEEDED}, (0, {UNSET})) v)",
    "union all": f"(SELECT id, embedding FROM questions WHERE id < {BROKEN_ROW} "
    f"UNION ALL SELECT 0, {UNSET})",
}


@pytest.mark.parametrize("case", NEVER_EVALUATED)
def test_expression_that_is_never_reached_raises_no_error(session, case):
    statement = lateral(outer=NEVER_EVALUATED[case], rest=f"LIMIT {3 * (BROKEN_ROW - 1)}")
    assert run(session, statement, EXACT).rows == truth(session, statement)


def test_cursor_raises_no_error_before_it_comes_to_the_row(session):
    with session.transaction(force_rollback=True):
        session.execute(f"DECLARE walk CURSOR FOR {lateral(top(query=BROKEN), rest='')}")
        assert session.execute(f"FETCH {3 * (BROKEN_ROW - 1)} FROM walk").rowcount == 63
        with pytest.raises(psycopg.errors.DivisionByZero):
            session.execute("FETCH 1 FROM walk")


def test_cursor_over_a_select_list_still_scrolls(session):
    with session.transaction():
        session.execute(f"DECLARE walk CURSOR FOR {select_list()}")
        forward = session.execute("FETCH ALL FROM walk").fetchall()
        assert session.execute("FETCH BACKWARD ALL FROM walk").fetchall() == forward[::-1]


@pytest.mark.parametrize("kind, direction", [("NO SCROLL", 20), ("SCROLL", "LAST")])
def test_where_current_of_finds_the_row_that_was_fetched(session, kind, direction):
    with session.transaction(force_rollback=True):
        session.execute(f"DECLARE walk {kind} CURSOR FOR {select_list()}")
        fetched = session.execute(f"FETCH {direction} FROM walk").fetchall()[-1][0]
        assert (
            scalar(session, "DELETE FROM questions WHERE CURRENT OF walk RETURNING id") == fetched
        )


def test_outer_rows_are_not_locked_early(cluster, session):
    locked = lateral(outer="(SELECT * FROM questions FOR UPDATE)", rest="LIMIT 30")
    with session.transaction(), cluster.connect() as other:
        session.execute(locked)
        free = scalar(other, "SELECT count(*) FROM (TABLE questions FOR UPDATE SKIP LOCKED) q")
    assert free == QUESTIONS - 10


def test_update_searches_again_for_a_row_that_changed_meanwhile(cluster, session):
    session.execute("CREATE TABLE answers AS SELECT *, 0 nearest FROM questions WHERE id % 25 <> 0")
    statement = f"UPDATE answers q SET nearest = ({top(limit=1)})"
    with cluster.connect() as other:
        with other.transaction():
            other.execute("UPDATE answers SET embedding = vector_for(777) WHERE id = 99")
            update = in_background(run, session, statement, EXACT)
            waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted"
            wait_until(lambda: scalar(other, waiting), "the update waits for the row")
        assert update.result().batched
    assert scalar(session, "SELECT nearest FROM answers WHERE id = 99") == 777
    assert truth(session, f"SELECT id FROM answers q WHERE nearest <> ({top(limit=1)})") == []


# Batches that are under way.


@contextmanager
def half_read(connection, statement):
    """Gives the first rows of a cursor, which has then sent a batch that it has not yet read."""
    with connection.transaction(force_rollback=True):
        connection.execute(f"DECLARE walk CURSOR FOR {statement}")
        yield connection.execute(f"FETCH {3 * 70} FROM walk").fetchall()


def assert_worker_runs_ahead(session):
    prewarm(session)  # Otherwise a search may offer vectors to the worker, and wait for its answer.
    statement = lateral()
    session.execute("SET gpuivfpq.probes = 16; SET gpuivfpq.target_recall = 0.9")
    expected = session.execute(statement).fetchall()
    worker = worker_pid(session)
    with half_read(session, statement) as first:
        queue_length = "SELECT queue_length FROM gpuivfpq_device_activity(0)"
        wait_until(lambda: scalar(session, queue_length) == 0, "the next batch is answered")
        with paused(worker):
            more = session.execute(f"FETCH {3 * 64} FROM walk").fetchall()
    assert first + more == expected[: 3 * 134]


def test_rows_come_from_a_batch_that_the_worker_answered_meanwhile(session):
    assert_worker_runs_ahead(session)


def test_batch_is_not_used_for_a_search_whose_condition_has_changed(session):
    statement = lateral(top("tenant = current_setting('app.tenant')::integer"))
    session.execute("SET app.tenant = 2")
    expected = session.execute(statement).fetchall()
    session.execute("SET app.tenant = 1")
    with half_read(session, statement) as first:
        session.execute("SET app.tenant = 2")
        assert session.execute("FETCH ALL FROM walk").fetchall() == expected[len(first) :]


def test_join_outlives_the_worker_a_training_and_new_rows(cluster, session):
    session.execute("CREATE TABLE growing AS SELECT id, embedding FROM items")
    build(session, "CREATE INDEX growing_index ON growing USING gpuivfpq (embedding)")
    prewarm(session, "growing")
    statement = lateral(top(table="growing"))
    expected = truth(session, statement)
    session.execute("SET gpuivfpq.target_recall = 1")
    with half_read(session, statement) as first, cluster.connect() as other:
        insert(other, -QUESTIONS, QUESTIONS, "growing")
        for _ in range(2):  # The second reuses the pages that the cursor knows.
            build(other, "SELECT gpuivfpq_train('growing_index')")
        terminate(other, worker_pid(other))
        assert first + session.execute("FETCH ALL FROM walk").fetchall() == expected


def test_cancelled_and_unfinished_joins_give_back_their_slots(cluster, session):
    for _ in range(100):  # More than the slots that can be held.
        session.execute(lateral(rest="LIMIT 12"))
    long_join = lateral(outer="items", rest="")
    with cluster.connect() as other, half_read(session, long_join), paused(worker_pid(other)):
        fetch = in_background(session.execute, "FETCH ALL FROM walk")
        wait_until_queued(other, [session])
        session.cancel()
        with pytest.raises(psycopg.errors.QueryCanceled):
            fetch.result()
    assert_worker_runs_ahead(session)


# Parallel workers.


@pytest.mark.parametrize(
    "shape",
    [
        "lateral",
        "left join",
        "inner aggregate",
        "pruned partitions",
        "select list",
        "threshold",
        "not exists",
    ],
)
def test_parallel_workers_share_the_outer_rows(session, shape):
    expected = run(session, SHAPES[shape]).rows
    with settings(session, PARALLEL):
        plan = plan_of(session, SHAPES[shape])
        found = run(session, SHAPES[shape])
    assert re.search(r"(?s)^Gather.*gpuivfpq batch\)\n *->  Parallel Seq Scan on questions", plan)
    assert sorted(found.rows, key=repr) == sorted(expected, key=repr)
    assert found.batched >= 0.8 * found.searches


@pytest.mark.parametrize("form", [lateral, select_list])
@pytest.mark.parametrize(
    ("inner", "setting"),
    [
        (top("random() >= 0"), {}),
        (top(table="scratch"), {}),
        (top("kind < (SELECT count(*) FROM kinds WHERE kind < q.id)"), {}),
        (top(), {"gpuivfpq.shared_worker": "off"}),
    ],
)
def test_search_that_a_worker_must_not_run_stays_in_the_leader(session, form, inner, setting):
    session.execute("CREATE TEMP TABLE scratch (LIKE items)")
    build(session, "CREATE INDEX ON scratch USING gpuivfpq (embedding)")
    with settings(session, PARALLEL | setting | {"enable_sort": "off"}):
        (plan,) = scalar(session, f"EXPLAIN (FORMAT json) {form(inner)}")

    def searches(node, in_worker):
        if "Index Name" in node:
            yield in_worker
        for child in node.get("Plans", []):
            is_input = child["Parent Relationship"] == "Outer"
            yield from searches(child, in_worker or (node["Node Type"] == "Gather" and is_input))

    assert list(searches(plan["Plan"], False)) == [False]


@pytest.mark.parametrize("shape", ["lateral", "select list", "not exists"])
def test_table_gets_workers_by_the_searches_that_its_rows_start(session, shape):
    session.execute("SET max_parallel_workers_per_gather = 8")
    assert "Gather" not in plan_of(session, SHAPES[shape])
    with session.transaction(force_rollback=True):
        session.execute(
            "CREATE TABLE many AS SELECT n id, ARRAY[n]::real[] embedding FROM "
            "generate_series(1, 35000) n; ANALYZE many"
        )
        assert "Workers Planned: 3" in plan_of(session, SHAPES[shape].replace("questions", "many"))
