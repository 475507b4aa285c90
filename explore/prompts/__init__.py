"""The text that models read."""
