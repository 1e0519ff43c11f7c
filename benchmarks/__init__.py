"""Measurements against peers and published results. Run ``python -m benchmarks --help``."""
