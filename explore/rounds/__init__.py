"""Self-play rounds: the stages in turn, their servers, and the checks before a long job."""
