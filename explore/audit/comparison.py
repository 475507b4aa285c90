"""Keeps the import in `reports/audit.py` working until it names `model_checks`."""

from explore.audit.model_checks import Compared

__all__ = ["Compared"]
