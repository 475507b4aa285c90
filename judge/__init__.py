"""Verifies kept items, repairs them and writes rationales."""
