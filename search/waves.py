"""Keeps the old import path until its callers have moved to `experience.py`."""

from explore.search.experience import Learner, waves_of

__all__ = ["Learner", "waves_of"]
