"""The benchmark and the demo. docs/benchmarks.md describes the method."""
