"""A store of documents that are cut into chunks, each with a TOASTed vector.

Under cosine, a chunk lies about 0.1 from the others of its document, 0.3 from those of its topic,
and 1 from the rest. A question lies about 0.3 from the chunks of one topic.
"""

import struct
from datetime import datetime, timezone

import numpy as np
from psycopg.types.json import Jsonb

DIMENSIONS = 512  # A vector of this many no longer fits in its row.
LATENT_DIMENSIONS = 32
TOPICS = 40
TENANTS = 50
DOCUMENTS = 600
CHUNKS_PER_DOCUMENT = 10
QUESTIONS = 3
MONTHS = 4

TABLES = f"""
CREATE EXTENSION gpuivfpq_vector CASCADE;
CREATE UNLOGGED TABLE chunks (
    id integer, document integer, collection integer, tenant integer, topic integer, tags text[],
    deleted_at timestamptz, body text, meta jsonb, embedding vector({DIMENSIONS}),
    words tsvector GENERATED ALWAYS AS (to_tsvector('simple', body)) STORED);
CREATE UNLOGGED TABLE questions (id integer, embedding vector({DIMENSIONS}));
CREATE TABLE archive (id integer, month integer, embedding vector({DIMENSIONS}))
    PARTITION BY LIST (month);
""" + "".join(
    f"CREATE UNLOGGED TABLE archive_{month} PARTITION OF archive FOR VALUES IN ({month});"
    for month in range(MONTHS)
)

# Reader 1 may see 30% of the documents, reader 3 two of them, reader 4 none, and the others 2%.
# Half of the files are scans and half are done, but only two are both, and no text is pending.
DERIVED_TABLES = f"""
INSERT INTO archive SELECT id, document / {TOPICS} % {MONTHS}, embedding
    FROM chunks WHERE id % {CHUNKS_PER_DOCUMENT} < 4;
CREATE UNLOGGED TABLE documents AS
    SELECT DISTINCT document AS id, tenant AS owner, document % 47 = 0 AS is_public,
        document % 41 = 0 AS is_starred
    FROM chunks ORDER BY id;
CREATE UNLOGGED TABLE collections AS
    SELECT id, 'shelf ' || id AS name FROM generate_series(0, 9) id;
CREATE UNLOGGED TABLE grants AS
    SELECT reader, id AS document FROM documents, generate_series(1, 200) reader
    WHERE CASE reader WHEN 3 THEN id IN (123, 489) WHEN 4 THEN false
        ELSE abs(hashint4(id * 1000 + reader) % 100) < CASE reader WHEN 1 THEN 30 ELSE 2 END END;
CREATE UNLOGGED TABLE files AS
    SELECT id, CASE id % 2 WHEN 0 THEN 'scan' ELSE 'text' END AS format,
        CASE WHEN id % 2 = 1 OR id % 300 = 0 THEN 'done' ELSE 'pending' END AS state
    FROM documents;
"""

ORDINARY_INDEXES = """
ALTER TABLE chunks ADD PRIMARY KEY (id);
ALTER TABLE documents ADD PRIMARY KEY (id);
ALTER TABLE collections ADD PRIMARY KEY (id);
ALTER TABLE grants ADD PRIMARY KEY (reader, document);
ALTER TABLE files ADD PRIMARY KEY (id);
CREATE INDEX ON files (state);
CREATE INDEX ON documents (owner);
CREATE INDEX ON chunks (document);
CREATE INDEX ON chunks (tenant);
CREATE INDEX ON chunks (collection);
CREATE INDEX ON chunks USING gin (meta jsonb_path_ops);
CREATE INDEX ON chunks USING gin (tags);
CREATE INDEX ON chunks USING gin (words);
"""

FUNCTIONS = """
CREATE FUNCTION similar_chunks(question vector, least_similarity float8, wanted integer)
RETURNS TABLE (id integer, similarity float8) LANGUAGE sql STABLE AS $$
    SELECT id, 1 - (embedding <=> question) FROM chunks
    WHERE 1 - (embedding <=> question) > least_similarity
    ORDER BY embedding <=> question LIMIT least(wanted, 200)
$$;
CREATE FUNCTION matching_chunks(question vector, wanted integer = NULL, pattern jsonb = '{}')
RETURNS TABLE (id integer, similarity float8) LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY SELECT c.id, 1 - (c.embedding <=> question) FROM chunks c
    WHERE c.meta @> pattern ORDER BY c.embedding <=> question LIMIT wanted;
END $$;
"""

FILTER_COLUMNS = (
    "tenant, collection, document, topic, deleted_at, "
    "(meta->>'user'), (meta->>'source'), ((meta->>'year')::float)"
)

# The types in which COPY sends a chunk. Its vector is already in pgvector's binary form.
CHUNK_TYPES = [*["integer"] * 5, "text[]", "timestamptz", "text", "jsonb", "bytea"]


def create(connection):
    """Makes everything but the vector indexes."""
    random = np.random.default_rng(1)
    topics = random.normal(size=(TOPICS, LATENT_DIMENSIONS))
    documents = scatter(random, topics[np.arange(DOCUMENTS) % TOPICS], 0.55)
    chunks = scatter(random, documents.repeat(CHUNKS_PER_DOCUMENT, axis=0), 0.35)
    questions = scatter(random, topics[:QUESTIONS], 0.65)
    basis = random.normal(size=(LATENT_DIMENSIONS, DIMENSIONS))

    connection.execute(TABLES)
    copy(connection, "chunks", CHUNK_TYPES, chunk_rows(random, vectors(random, chunks @ basis)))
    question_rows = enumerate(vectors(random, questions @ basis))
    copy(connection, "questions", ["integer", "bytea"], question_rows)
    connection.execute(DERIVED_TABLES + ORDINARY_INDEXES + FUNCTIONS)
    connection.execute("VACUUM ANALYZE")


def scatter(random, centers, deviation):
    return centers + random.normal(scale=deviation, size=centers.shape)


def vectors(random, points):
    """Adds a little noise to each point, and gives it in pgvector's binary form."""
    header = struct.pack(">hh", DIMENSIONS, 0)
    return [header + point.tobytes() for point in scatter(random, points, 1).astype(">f4")]


def chunk_rows(random, embeddings):
    tenants = random.integers(TENANTS, size=DOCUMENTS).tolist()
    draws = random.integers([200, 200, 500, 10], size=(len(embeddings), 4)).tolist()
    for number, embedding in enumerate(embeddings):
        document = number // CHUNKS_PER_DOCUMENT
        tenant, topic = tenants[document], document % TOPICS
        tag, other_tag, term, fate = draws[number]
        meta = {"user": f"user{tenant}", "source": f"file{document}", "year": 1975 + document // 12}
        yield (
            *(number, document, document // TOPICS % 10, tenant, topic),
            [f"tag{tag}", f"tag{other_tag}"],
            datetime(2025, 1, 1, tzinfo=timezone.utc) if fate == 0 else None,
            f"subject{topic} term{term} {'x' * 200}",
            Jsonb(meta),
            embedding,
        )


def copy(connection, table, types, rows):
    with connection.cursor().copy(f"COPY {table} FROM STDIN (FORMAT binary)") as stream:
        stream.set_types(types)
        for row in rows:
            stream.write_row(row)
