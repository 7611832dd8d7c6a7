from django.contrib.postgres.operations import CreateExtension
from django.db import migrations, models
from pgvector.django import VectorField

from ..indexes import GpuIvfPqIndex


class Migration(migrations.Migration):
    initial = True

    operations = (
        # CreateExtension has no CASCADE.
        CreateExtension("vector"),
        CreateExtension("gpuivfpq"),
        CreateExtension("gpuivfpq_vector"),
        migrations.CreateModel(
            name="Item",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("embedding", VectorField(dimensions=64)),
                ("tenant_id", models.IntegerField()),
            ],
            options={"db_table": "items"},
        ),
        migrations.AddIndex(
            model_name="item",
            index=GpuIvfPqIndex(
                name="items_embedding_index",
                fields=["embedding", "tenant_id"],
                opclasses=["vector_cosine_ops", ""],
            ),
        ),
    )
