"""The completions route, for vLLM, which gives out its template and any token's probability."""
