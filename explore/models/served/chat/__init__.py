"""The chat route, which every OpenAI-style server has."""
