"""The queries of one gpuivfpq_search that need more lists share their messages to the GPU."""

import re

import pytest
from support import build, prewarm

pytestmark = pytest.mark.usefixtures("worker_pass")

QUERIES = 600


def search_with_log(connection, statement):
    messages = []
    connection.add_notice_handler(lambda notice: messages.append(notice.message_primary))
    connection.execute("SET client_min_messages = debug2")
    rows = connection.execute(statement).fetchall()
    connection.execute("RESET client_min_messages")
    return rows, "\n".join(messages)


@pytest.mark.parametrize("refine", ["off", "on"])
def test_further_rounds_are_batched_and_change_no_answer(connection, refine):
    # The questions lie a little outside the rows' cube, so some find their neighbours far away.
    connection.execute(f"""
        SELECT setseed(0);
        CREATE TABLE items AS
          SELECT id, ARRAY(SELECT random() + 0 * id FROM generate_series(1, 16))::real[] embedding
          FROM generate_series(1, 20000) id;
        CREATE TABLE questions AS
          SELECT id number, ARRAY(SELECT 1.1 * x FROM unnest(embedding) x)::real[] embedding
          FROM items WHERE id <= {QUERIES}
    """)
    build(
        connection,
        "CREATE INDEX items_index ON items USING gpuivfpq (embedding) "
        f"WITH (lists = 400, cache_vectors = off, refine = {refine})",
    )
    prewarm(connection)
    connection.execute("SET gpuivfpq.target_recall = 0.95")
    alone = connection.execute(
        "SELECT number, rank, tid, distance "
        "FROM questions, gpuivfpq_search('items_index', embedding, 10) ORDER BY 1, 2"
    ).fetchall()

    together, log = search_with_log(
        connection,
        "SELECT * FROM gpuivfpq_search('items_index', "
        "ARRAY(SELECT embedding FROM questions ORDER BY number), 10)",
    )
    assert together == alone
    further_rounds = sum(int(rounds) - 1 for rounds in re.findall(r"rounds (\d+)", log))
    sent_alone = len(re.findall(r"message for .*: searches 1$", log, re.MULTILINE))
    assert further_rounds >= 15
    assert sent_alone <= further_rounds // 2
