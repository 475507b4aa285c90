"""Questions built from a sketch, and the distractors they can take."""
