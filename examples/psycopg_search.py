"""Loads, indexes and searches a table with psycopg. Connects as the PG* variables say.

pip install numpy pgvector 'psycopg[binary]'
"""

import numpy as np
import psycopg
from pgvector.psycopg import register_vector

embeddings = np.random.default_rng(0).standard_normal((5000, 64), dtype=np.float32)

# PgBouncer in transaction mode needs prepare_threshold=None, unless it has max_prepared_statements.
with psycopg.connect(autocommit=True, prepare_threshold=None) as connection:
    connection.execute("CREATE EXTENSION IF NOT EXISTS gpuivfpq_vector CASCADE")
    register_vector(connection)

    connection.execute(
        "CREATE TABLE items (id integer PRIMARY KEY, embedding vector(64), tenant_id integer)"
    )
    with connection.cursor().copy("COPY items FROM STDIN (FORMAT binary)") as copy:
        copy.set_types(["integer", "vector", "integer"])
        for number, embedding in enumerate(embeddings):
            copy.write_row((number, embedding, number % 4))
    connection.execute(
        "CREATE INDEX ON items USING gpuivfpq (embedding vector_cosine_ops, tenant_id)"
    )
    connection.execute("ANALYZE items")

    with connection.transaction():
        # Optional. This is SET LOCAL, in the form that takes a parameter.
        connection.execute("SELECT set_config('gpuivfpq.target_recall', %s, true)", ["0.99"])
        nearest = connection.execute(
            "SELECT id, embedding <=> %s AS distance FROM items WHERE tenant_id = %s "
            "ORDER BY distance LIMIT 10",
            [embeddings[0], 3],
        )
        for number, distance in nearest:
            print(number, distance)
