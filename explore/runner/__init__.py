"""Runs a stage: its life cycle, and its workers in this process or on a Ray cluster."""
