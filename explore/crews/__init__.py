"""Who does a stage's stories: this process, or workers on a Ray cluster."""
