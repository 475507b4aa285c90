"""The run directory and the records that stages exchange through it."""
