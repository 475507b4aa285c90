"""This folder goes on the path of LLaMA-Factory's own Python, where explore is not installed."""
