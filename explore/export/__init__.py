"""Items in formats for use elsewhere."""
