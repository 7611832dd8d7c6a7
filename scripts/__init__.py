"""Tooling: throwaway PostgreSQL clusters and the test runner."""

from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
