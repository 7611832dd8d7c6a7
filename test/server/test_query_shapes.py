"""A vector index neither changes the answer to a query in test/shapes, nor makes it much dearer.

Each query is compared with its own run from before there was a vector index, under the same kind
of plan.
"""

from collections import Counter, namedtuple

import pytest
from page_bound import describe_pages, most_pages, pages_touched
from psycopg import sql
from shapes import schema
from shapes.queries import SAME_COUNT, SAME_ORDER, SHAPES
from support import answered_by, build, using

from scripts.cluster import scalar

SETTINGS = {
    "enable_seqscan": "on",
    "gpuivfpq.target_recall": 0.95,
    "max_parallel_workers_per_gather": 0,
    "max_parallel_maintenance_workers": 0,
}
PLAN_KINDS = ("custom", "generic")
ENGINES = ("gpu", "cpu")
INDEX_COLUMNS = {
    "plain": "embedding vector_cosine_ops",
    "filter_columns": f"embedding vector_cosine_ops, {schema.FILTER_COLUMNS}",
}

Outcome = namedtuple("Outcome", "pages rows")

pytestmark = pytest.mark.usefixtures("worker_pass")


def run(connection, shape, plan_kind):
    """Runs a query once, for both its pages and its rows, which pass through a temporary table."""
    question = scalar(connection, "SELECT embedding::text FROM questions WHERE id = 0")
    arguments = ", ".join(sql.quote(value) for value in (question, *shape.values))
    connection.execute(f"DEALLOCATE ALL; PREPARE shape(vector) AS {shape.sql}")
    with connection.transaction(force_rollback=True):
        connection.execute(f"SET LOCAL plan_cache_mode = force_{plan_kind}_plan")
        pages = pages_touched(connection, f"CREATE TEMP TABLE answer AS EXECUTE shape({arguments})")
        rows = [row for (row,) in connection.execute("SELECT answer::text FROM answer")]
    return Outcome(pages, rows)


@pytest.fixture(scope="module")
def store(installation, cluster):
    """A connection to the tables of test/shapes."""
    if not installation.has_pgvector:
        pytest.skip("pgvector is not installed")
    with cluster.connect() as connection:
        schema.create(connection)
        yield connection


@pytest.fixture(scope="module")
def truths(request, store):
    """The outcome with no vector index of each selected shape, by its name and kind of plan."""
    calls = (getattr(item, "callspec", None) for item in request.session.items)
    names = {call.params["shape_name"] for call in calls if call and "shape_name" in call.params}
    return {
        (name, plan_kind): run(store, SHAPES[name], plan_kind)
        for name in sorted(names)
        for plan_kind in PLAN_KINDS
    }


@pytest.fixture(scope="module")
def archive_index(store, truths):
    columns = INDEX_COLUMNS["plain"]
    build(store, f"CREATE INDEX ON archive USING gpuivfpq ({columns}) WITH (auto_train = off)")


@pytest.fixture(scope="module", params=INDEX_COLUMNS)
def indexed_store(request, store, archive_index):
    """The store with vector indexes, which the GPU has loaded so that no query pays for that."""
    build(
        store,
        f"CREATE INDEX chunks_index ON chunks USING gpuivfpq ({INDEX_COLUMNS[request.param]}) "
        "WITH (auto_train = off)",
    )
    store.execute("ANALYZE chunks")
    store.execute("SELECT gpuivfpq_prewarm(indexrelid) FROM gpuivfpq_stats")
    yield store
    store.execute("DROP INDEX chunks_index")


@pytest.mark.parametrize("shape_name", SHAPES)
def test_shape_keeps_its_answer_and_the_page_bound(indexed_store, truths, shape_name):
    shape = SHAPES[shape_name]
    excesses = []
    for plan_kind in PLAN_KINDS:
        truth = truths[shape_name, plan_kind]
        assert (not truth.rows) == shape.is_empty, "the data no longer suits this shape"
        for engine in ENGINES:
            with using(indexed_store, engine):
                found = run(indexed_store, shape, plan_kind)
            case = f"{plan_kind} plan, {engine}"
            if shape.promise == SAME_COUNT:
                assert len(found.rows) == len(truth.rows), case
            elif shape.promise == SAME_ORDER:
                assert found.rows == truth.rows, case
            else:
                assert Counter(found.rows) == Counter(truth.rows), case
            if found.pages > most_pages(truth.pages):
                excesses.append(f"{case}: {describe_pages(found.pages, truth.pages)}")
    if excesses:
        pytest.fail("\n".join([*excesses, shape.sql, f"from $2 on: {shape.values}"]), pytrace=False)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("plan_kind", PLAN_KINDS)
def test_a_bare_top_10_takes_the_index_and_reads_few_vectors(indexed_store, plan_kind, engine):
    """A planner that never took the index would keep the page bound too."""
    with using(indexed_store, engine), answered_by(engine, indexed_store, "chunks"):
        found = run(indexed_store, SHAPES["bare_top_10"], plan_kind)
    assert found.pages < scalar(indexed_store, "SELECT count(*) FROM chunks") / 5


def test_every_vector_of_the_shapes_is_toasted(store):
    toast = scalar(
        store, "SELECT reltoastrelid::regclass::text FROM pg_class WHERE relname = 'chunks'"
    )
    toasted = scalar(store, f"SELECT count(DISTINCT chunk_id) FROM {toast}")
    assert toasted == scalar(store, "SELECT count(embedding) FROM chunks")
