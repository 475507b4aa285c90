"""Has the judge write new stories, each from a sketch."""
