"""Puts the index under LangChain's PGVectorStore. Connects as the PG* variables say.

pip install langchain-postgres
"""

from dataclasses import dataclass

import psycopg
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_postgres import Column, PGEngine, PGVectorStore
from langchain_postgres.v2.indexes import BaseIndex, QueryOptions


@dataclass
class GpuIvfPqIndex(BaseIndex):
    index_type: str = "gpuivfpq"

    def index_options(self) -> str:
        return "(auto_train = on)"  # The default: LangChain always writes a WITH clause.


@dataclass
class GpuIvfPqQueryOptions(QueryOptions):
    target_recall: float = 0.95

    def to_parameter(self) -> list[str]:
        return [self.to_string()]

    def to_string(self) -> str:
        return f"gpuivfpq.target_recall = {float(self.target_recall)}"


with psycopg.connect() as connection:
    connection.execute("CREATE EXTENSION IF NOT EXISTS gpuivfpq_vector CASCADE")

engine = PGEngine.from_connection_string("postgresql+psycopg://")
engine.init_vectorstore_table(
    "items",
    vector_size=64,
    id_column=Column("id", "integer"),
    metadata_columns=[Column("tenant_id", "integer")],
)
store = PGVectorStore.create_sync(
    engine,
    DeterministicFakeEmbedding(size=64),  # Put your model here.
    "items",
    id_column="id",
    metadata_columns=["tenant_id"],
    index_query_options=GpuIvfPqQueryOptions(target_recall=0.99),
)

numbers = range(1200)
store.add_texts(
    [f"note {number}" for number in numbers],
    metadatas=[{"tenant_id": number % 4} for number in numbers],
    ids=list(numbers),
)
store.apply_vector_index(GpuIvfPqIndex())
with psycopg.connect() as connection:
    connection.execute("ANALYZE items")

for document, distance in store.similarity_search_with_score("note 0", 10, {"tenant_id": 3}):
    print(document.id, distance)
