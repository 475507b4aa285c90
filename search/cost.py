"""Keeps the old import path until its callers have moved to `stage.py`."""

from explore.search.stage import estimate_search, search_sample

__all__ = ["estimate_search", "search_sample"]
