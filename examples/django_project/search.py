"""Fills and searches the table that the migration made. Connects as the PG* variables say.

pip install django numpy pgvector 'psycopg[binary]'
export DJANGO_SETTINGS_MODULE=settings
python -m django migrate
python search.py
"""

import django
import numpy as np
from django.db import connection
from pgvector.django import CosineDistance


def main() -> None:
    django.setup()
    from catalog.models import Item

    embeddings = np.random.default_rng(0).standard_normal((5000, 64), dtype=np.float32)
    Item.objects.bulk_create(
        Item(id=number, embedding=embedding, tenant_id=number % 4)
        for number, embedding in enumerate(embeddings)
    )
    # The index is older than its rows. Autovacuum would soon have both of these done.
    with connection.cursor() as cursor:
        cursor.execute("SELECT gpuivfpq_train('items_embedding_index')")
        cursor.execute("ANALYZE items")

    items = Item.objects.annotate(distance=CosineDistance("embedding", embeddings[0]))
    for item in items.filter(tenant_id=3).order_by("distance")[:10]:
        print(item.id, item.distance)


if __name__ == "__main__":
    main()
