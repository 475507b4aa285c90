"""What people read and take away from a run."""
