"""Stories that are built from actions, so that a program knows what everyone believes."""
