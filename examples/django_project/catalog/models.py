from django.db import models
from pgvector.django import VectorField

from .indexes import GpuIvfPqIndex


class Item(models.Model):
    embedding = VectorField(dimensions=64)
    tenant_id = models.IntegerField()

    class Meta:
        db_table = "items"
        indexes = (
            GpuIvfPqIndex(
                name="items_embedding_index",
                fields=["embedding", "tenant_id"],
                opclasses=["vector_cosine_ops", ""],  # An empty name takes the type's default.
            ),
        )
