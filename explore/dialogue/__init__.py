"""Mental states for dialogue that has none, and replies that are written from them."""
