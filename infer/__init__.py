"""Answers test sets with one model, and scores the answers."""
