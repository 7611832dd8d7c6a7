"""Queries as applications write them, and their tables, for test/server/test_query_shapes.py."""
