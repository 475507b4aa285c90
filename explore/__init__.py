"""Search for the theory-of-mind questions that a language model finds hardest."""

__version__ = "0.1.0"
