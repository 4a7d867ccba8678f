"""Benchmarks. `python -m benchmarks` runs them, and rewrites the figures in the docs."""
