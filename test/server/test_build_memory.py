"""An index is as good, and can be built again, however little memory its build has."""

import pytest
from support import create_wide_table

from scripts.cluster import scalar

pytestmark = pytest.mark.usefixtures("worker_pass")

SETTINGS = {
    "gpuivfpq.device": "cpu",
    "maintenance_work_mem": "1MB",
    "gpuivfpq.target_recall": 0.95,
    "log_temp_files": 0,
}
ROWS = 20_000
# Each of 200 topics is stored in one stretch of the table, so a poor sample would miss some.
CREATE_TOPICS = f"""
CREATE TABLE topics AS
SELECT id, ARRAY(SELECT (hashint8(id / 100 * 1000 + i) / 2e9 + hashint8(-id * 1000 - i) / 4e9)::real
                 FROM generate_series(1, 48) i) embedding
FROM generate_series(1, {ROWS}) id
"""
CREATE_INDEX = "CREATE INDEX topics_index ON topics USING gpuivfpq (embedding) WITH (lists = 400)"


def info(connection, column, table="topics"):
    return scalar(connection, f"SELECT {column} FROM gpuivfpq_info('{table}_index')")


@pytest.mark.parametrize("workers", [0, 2])
def test_lists_are_as_even_from_little_memory_as_from_much(cluster, connection, workers):
    connection.execute(CREATE_TOPICS)
    connection.execute(f"ALTER TABLE topics SET (parallel_workers = {workers})")
    connection.execute("SET maintenance_work_mem = '1GB'")
    connection.execute(CREATE_INDEX)
    ample = info(connection, "imbalance")
    connection.execute("RESET maintenance_work_mem")
    for rebuild in ("VACUUM FULL topics", "SELECT gpuivfpq_train('topics_index')"):
        logged = len(cluster.log())
        connection.execute(rebuild)
        assert "temporary file" in cluster.log()[logged:]
        assert info(connection, "lists") == 400
        assert info(connection, "imbalance") < 1.1 * ample
        assert info(connection, "rows") == ROWS
        connection.execute("SELECT gpuivfpq_check('topics_index')")
        assert scalar(connection, "SELECT gpuivfpq_recall('topics_index')") > 0.93


def test_wide_lists_are_built_in_a_fraction_of_their_size(connection):
    create_wide_table(connection, "wide", rows=1300, dimensions=1000)
    connection.execute(
        "CREATE INDEX wide_index ON wide USING gpuivfpq (embedding) WITH (lists = 300)"
    )
    assert info(connection, "lists", "wide") == 300
    connection.execute("SELECT gpuivfpq_check('wide_index')")


def test_temp_file_limit_shrinks_the_sample_and_fails_no_build(connection):
    connection.execute(CREATE_TOPICS)
    for limit in ("0", "256kB"):
        connection.execute(f"SET temp_file_limit = '{limit}'; DROP INDEX IF EXISTS topics_index")
        connection.execute(CREATE_INDEX)
        assert (info(connection, "lists"), info(connection, "rows")) == (400, ROWS)


@pytest.mark.parametrize(
    ("options", "bits"),
    [("lists = 9", 4), ("lists = 9, bits = 8", 8), ("lists = 9, subvectors = 8", 8)],
)
def test_large_index_has_four_bit_codes_by_default_with_no_gpu(connection, options, bits):
    create_wide_table(connection, "wide", rows=16_000, dimensions=128)
    connection.execute(
        f"CREATE INDEX wide_index ON wide USING gpuivfpq (embedding) WITH ({options})"
    )
    assert info(connection, "bits", "wide") == bits


def test_few_real_vectors_among_zeros_train_an_index(connection):
    connection.execute(
        "CREATE TABLE sparse AS SELECT ARRAY(SELECT (id % 100 = 0)::int * random()::real "
        "FROM generate_series(1, 4))::real[] embedding FROM generate_series(1, 120000) id"
    )
    connection.execute(
        "CREATE INDEX sparse_index ON sparse USING gpuivfpq (embedding real_cosine_ops)"
    )
    assert info(connection, "trained_rows", "sparse") == 1200
