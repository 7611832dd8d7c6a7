"""Declares the index on a SQLAlchemy model, and searches it. Connects as the PG* variables say.

pip install numpy pgvector 'psycopg[binary]' sqlalchemy
"""

import numpy as np
from numpy.typing import NDArray
from pgvector.sqlalchemy import VECTOR
from sqlalchemy import Index, create_engine, func, insert, select, text
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column


class Base(DeclarativeBase):
    pass


class Item(Base):
    __tablename__ = "items"
    __table_args__ = (
        Index(
            "items_embedding_index",
            "embedding",
            "tenant_id",
            postgresql_using="gpuivfpq",
            postgresql_ops={"embedding": "vector_cosine_ops"},
        ),
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    embedding: Mapped[NDArray[np.float32]] = mapped_column(VECTOR(64))
    tenant_id: Mapped[int]


embeddings = np.random.default_rng(0).standard_normal((5000, 64), dtype=np.float32)
engine = create_engine("postgresql+psycopg://")

with Session(engine) as session, session.begin():
    session.execute(text("CREATE EXTENSION IF NOT EXISTS gpuivfpq_vector CASCADE"))
    Base.metadata.create_all(session.connection())
    session.execute(
        insert(Item),
        [
            {"id": number, "embedding": embedding, "tenant_id": number % 4}
            for number, embedding in enumerate(embeddings)
        ],
    )
    # The index is older than its rows. Autovacuum would soon have both of these done.
    session.execute(select(func.gpuivfpq_train("items_embedding_index")))
    session.execute(text("ANALYZE items"))

with Session(engine) as session:
    distance = Item.embedding.cosine_distance(embeddings[0]).label("distance")
    nearest = select(Item.id, distance).where(Item.tenant_id == 3).order_by(distance).limit(10)
    for row in session.execute(nearest):
        print(row.id, row.distance)
