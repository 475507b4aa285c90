"""Measurements with targets. Run one as `python -m benchmarks.NAME`."""
