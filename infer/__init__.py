"""Answers question sheets with one model, and scores the answers."""
