"""A seeded differential test, which test/server/test_generated_queries.py drives.

Generated queries run on a database with vector indexes. Their answers, and the pages that they
touch, are judged against a reference database that has the same rows and no vector index.
"""
