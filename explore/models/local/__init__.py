"""A transformers model in this process. Only this package needs torch."""
