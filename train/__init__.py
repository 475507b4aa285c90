"""Training data, and LLaMA-Factory as a child process."""
