"""A model behind one or more vLLM servers."""
