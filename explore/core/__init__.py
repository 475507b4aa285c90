"""What every package may use: errors, seeds, statistics and progress."""
