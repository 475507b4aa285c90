"""Models behind one batched protocol."""
