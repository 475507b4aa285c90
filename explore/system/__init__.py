"""Files, child processes and GPUs."""
