"""The search stage: A*, the space of questions and distractors, and the baselines."""
