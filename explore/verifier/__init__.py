"""True belief traces, a verifier trained on them, and what more samples buy."""
