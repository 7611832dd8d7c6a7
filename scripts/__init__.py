"""Tooling: throwaway PostgreSQL clusters and the test runner."""
