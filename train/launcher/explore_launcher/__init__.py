"""Trains on shared rows inside LLaMA-Factory. It may import nothing of explore."""
